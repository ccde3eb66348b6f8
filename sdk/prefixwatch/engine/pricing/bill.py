"""Prices a call's input and output, and what it lost."""

from msgspec import Struct

from prefixwatch.engine.cache import CacheUsage, Outcome, tokens_read
from prefixwatch.engine.providers import Rates
from prefixwatch.schema.fingerprint import Fingerprint, Reply, Usage

_DECIMALS = 9


class Prices(Struct, frozen=True, gc=False):
    """US dollars."""

    cost: float | None
    saved: float | None
    """Against the same input uncached."""
    lost: float | None
    output: float | None
    """With the fees for hosted tools."""
    cost_estimated: bool
    output_estimated: bool
    lost_estimated: bool
    """Whether the price of each is in doubt. The tokens lost may be an estimate besides."""

    @property
    def total(self) -> float | None:
        return None if self.cost is None or self.output is None else _rounded(self.cost + self.output)


_Passes = list[tuple[Usage | None, Rates | None]]


def price(usage: CacheUsage, outcome: Outcome, rates: Rates | None) -> Prices:
    sent, passes = usage.call.fingerprint, _billed_passes(usage, rates)
    (cost, saved), output = _input_cost(usage, passes), _output_cost(passes, _fees(sent, rates))
    is_approximate = any(prices and prices.approximate for _, prices in passes)
    return Prices(
        cost,
        saved,
        _loss(usage, rates, outcome),
        output,
        cost_estimated=bool(cost) and is_approximate,
        output_estimated=bool(output) and (is_approximate or _are_fees_in_doubt(sent.reply, rates)),
        lost_estimated=bool(outcome.lost.tokens and rates and (rates.approximate or _has_dearer_audio(sent, rates))),
    )


def _are_fees_in_doubt(reply: Reply, rates: Rates | None) -> bool:
    if rates is None:
        return False
    return reply.ran_container or rates.extras.request_fee or bool(reply.web_searches and rates.extras.free_searches)


def _has_dearer_audio(sent: Fingerprint, rates: Rates) -> bool:
    """A loss is priced as text, since usage does not say where in the prompt the audio lies."""
    return bool(sent.reply.usage and sent.reply.usage.audio) and rates.extras.audio > 1


def _rounded(amount: float) -> float:
    return round(amount, _DECIMALS) + 0.0  # adding zero turns -0.0 into 0.0


def _billed_passes(call: CacheUsage, rates: Rates | None) -> _Passes:
    sent, target = call.call.fingerprint, call.call.target
    passes = [] if sent.reply.unbilled else [(sent.reply.usage, rates)]
    for extra in sent.reply.extra_passes:
        passes.append((extra.usage, target.of_model(sent, extra.model).rates(sent, extra.usage.input or 0)))
    return passes


def _fees(sent: Fingerprint, rates: Rates | None) -> float | None:
    reply = sent.reply
    if reply.other_fees:
        return None
    if rates is None or not (reply.web_searches or reply.file_searches):
        return 0.0
    fees, has_preview = rates.extras, any(tool.name.startswith("web_search_preview") for tool in sent.tools)
    web_search = fees.preview_search if has_preview and fees.preview_search else fees.web_search
    used = (reply.web_searches, web_search), (reply.file_searches, fees.file_search)
    if any(count and fee is None for count, fee in used):
        return None
    return sum(count * (fee or 0) for count, fee in used)


def _output_cost(passes: _Passes, fees: float | None) -> float | None:
    if (cost := fees) is None:
        return None
    for usage, prices in passes:
        if prices is None or prices.output is None or usage is None or usage.output is None:
            return None
        if (media := usage.output_media or 0) and prices.output_media is None:
            return None
        cost += (usage.output - media) * prices.output + media * (prices.output_media or 0)
    return _rounded(cost)


def _input_cost(call: CacheUsage, passes: _Passes) -> tuple[float | None, float | None]:
    cost = uncached = 0.0
    for usage, prices in passes:
        if prices is None or usage is None or usage.input is None:
            return None, None
        if (usage.read is None and not call.unmarked) or (usage.read and prices.read is None):
            return None, None
        read = min(tokens_read(usage, call.rules) or 0, usage.input)
        cost += read * (prices.read or 0) + _price_after_read(call, usage, prices, usage.input - read)
        uncached += usage.input * prices.input
        if audio := min(usage.audio or 0, usage.input):
            # Where usage does not say how much audio was read, it is the least that the counts allow.
            audio_read = min(audio, read, max(usage.audio_read or 0, audio + read - usage.input))
            surcharge = prices.input * (prices.extras.audio - 1)
            cost += (audio - audio_read) * surcharge + audio_read * (prices.read or 0) * (prices.extras.audio_read - 1)
            uncached += audio * surcharge
    return _rounded(cost), _rounded(uncached - cost)


def _loss(call: CacheUsage, rates: Rates | None, outcome: Outcome) -> float | None:
    """What the lost tokens cost above the read price, less the reads that a shorter history has spared."""
    tokens, reply, state = outcome.lost.tokens - outcome.new_tokens, call.call.fingerprint.reply, call.state
    if rates is None or (tokens and rates.read is None):
        return None
    if reply.unbilled or not tokens:
        return 0.0
    spared = state.spared * call.total / max(1, call.size)
    return _rounded(
        max(0.0, _price_after_read(call, reply.usage, rates, tokens) - (tokens + spared) * (rates.read or 0))
    )


def _price_after_read(call: CacheUsage, usage: Usage | None, rates: Rates, tokens: int) -> float:
    """A prompt is billed in order: read, written for long, written for short, and the rest at the plain price."""
    if usage and usage.written is not None:
        written, long = min(usage.written, tokens), usage.written_long
    else:
        written, long = tokens if call.entries else 0, None
    if long is None:
        before = call.long_ttl_tokens
        long = written if before == call.total else max(0, before - (call.read or 0))
    long = min(written, long)
    return long * rates.write_long + (written - long) * rates.write + (tokens - written) * rates.input
