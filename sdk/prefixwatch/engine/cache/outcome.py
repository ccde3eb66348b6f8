"""What the provider did, set beside the verdict: the tokens lost, and why a call missed."""

from msgspec import Struct

from prefixwatch.engine.cache.explanations import explain_miss
from prefixwatch.engine.cache.lookup import CONCURRENT_SECONDS, CacheLookup
from prefixwatch.engine.cache.usage import Amount, CacheUsage
from prefixwatch.engine.call import Call
from prefixwatch.engine.diff import share_prefix_settings
from prefixwatch.engine.providers import Rates
from prefixwatch.schema.causes import Miss
from prefixwatch.schema.fingerprint import chunk_size
from prefixwatch.schema.result import UNANSWERED, Explanation

FULL_HIT = 0.9
_UNCACHED_TAIL = 16  # tokens that a provider adds after the last block
_CHUNKS_AROUND_AN_EDIT, _LINES_OF_AN_EDIT = 1024, 2  # bytes, and lines


class Outcome(Struct, frozen=True, gc=False):
    lost: Amount = Amount()
    miss: Miss | None = None
    explanation: Explanation | None = None
    new_tokens: int = 0
    """Those of the lost tokens that would have been paid for in any case: new turns after a trim, or new text that
    took the place of old in the system prompt."""


def outcome_of(lookup: CacheLookup, parent: Call | None, rates: Rates | None) -> Outcome:
    """`rates` only tell whether the model has a cache at all."""
    sent = lookup.usage.call.fingerprint
    if sent.failed:
        return Outcome(explanation=Explanation("unanswered") if sent.status in UNANSWERED else None)
    lost = _lost(lookup, rates)
    miss = _miss(lookup, lost)
    explanation = explain_miss(miss, lookup) if miss else None
    if parent and parent.fingerprint.status in UNANSWERED and (tokens := _read_from_unanswered(lookup)):
        explanation = Explanation("read_unanswered", tokens)
    return Outcome(lost, miss, explanation, _new_among(lost.tokens, lookup))


def _new_among(lost: int, lookup: CacheLookup) -> int:
    usage, reply_at = lookup.usage, lookup.comparison.reply_at
    if lost and lookup.earlier and any(change.cause == "system.edited" for change in lookup.comparison.changes):
        return min(lost, _replaced_bytes(lookup.earlier.call, usage.call) * usage.total // max(1, usage.size))
    if not (lost and usage.state.dropped and reply_at is not None and lookup.comparison.only_history_changed):
        return 0
    return min(lost, max(0, (usage.read or 0) + lost - usage.tokens_before(usage.point("history", reply_at))))


def _replaced_bytes(earlier: Call, call: Call) -> int:
    before, after = (
        {chunk for block in one.fingerprint.system for chunk in block.chunk_ids} for one in (earlier, call)
    )
    replaced = min(sum(map(chunk_size, before - after)), sum(map(chunk_size, after - before)))
    return replaced if replaced > _CHUNKS_AROUND_AN_EDIT or (replaced and _has_new_passage(earlier, call)) else 0


def _has_new_passage(earlier: Call, call: Call) -> bool:
    """As against an edit of a line or two, whose chunks are mostly text that stayed."""
    before, after = ({line for block in one.fingerprint.system for line in block.line_ids} for one in (earlier, call))
    return len(after - before) > _LINES_OF_AN_EDIT


def _lost(lookup: CacheLookup, rates: Rates | None) -> Amount:
    usage, earlier, comparison = lookup.usage, lookup.earlier, lookup.comparison
    changes = [change for change in comparison.changes if change.part != "deferred"]
    if earlier is None or not changes or comparison.verdict == "reset" or not _could_share(lookup, earlier, rates):
        return Amount()
    if lookup.cold_since:  # without the drift, there would have been no entry to read yet
        return Amount()
    broken_at = min(earlier.point(change.section, change.earlier_index) for change in changes)
    entries = [at for at, _ in earlier.entries if at <= (lookup.parting or at)]
    # How much a setting loses differs between models, so there the usage decides.
    certain = usage.read is None or all(change.part != "settings" for change in changes)
    if certain and entries and broken_at >= entries[-1]:  # the cache never held what changed
        return Amount()
    readable, summed = lookup.readable(lookup.idle), usage.call.fingerprint.reply.usage
    if usage.read is not None:
        if readable == lookup.kept_warm and usage.read >= FULL_HIT * readable.tokens:  # within the estimate's error
            return Amount()
        return Amount(max(0, readable.tokens - usage.read), readable.estimated and readable.tokens > usage.read)
    # Reads summed over server-side passes are too high, which errs on the side of no loss.
    read = summed.read if summed and summed.read is not None else earlier.left_before(broken_at).tokens
    return Amount(max(0, readable.tokens - read), True)


def _could_share(lookup: CacheLookup, earlier: CacheUsage, rates: Rates | None) -> bool:
    usage = lookup.usage
    if rates and rates.read is None and not (usage.entries or earlier.read or usage.read):  # a model with no cache
        return False
    return lookup.continues or share_prefix_settings(earlier.call, usage.call)


def _miss(lookup: CacheLookup, lost: Amount) -> Miss | None:
    usage, earlier, comparison = lookup.usage, lookup.earlier, lookup.comparison
    if usage.read is None:
        return None
    readable = lookup.readable(0).tokens
    had_entry = lookup.continues and readable
    if usage.read and not lost.tokens and usage.read >= FULL_HIT * readable * lookup.continues:
        return None
    if usage.unmarked:
        return "no_breakpoint"
    if usage.too_short:
        return "too_short"
    if earlier is None or (comparison.verdict == "first" and comparison.changes):
        return "cold"
    if comparison.verdict == "reset" or (had_entry and earlier.expired_after(lookup.idle)):
        return "expired"
    if comparison.verdict in ("break", "allowed"):
        return "break"
    if had_entry and not comparison.forks and not usage.can_look_back_to(earlier):
        return "lookback"
    overlapped = usage.call.fingerprint.timed and earlier.call.fingerprint.timed and not lookup.answered
    was_writing = ((lookup.refreshed_by or earlier).read or 0) < FULL_HIT * readable
    if overlapped and lookup.idle < CONCURRENT_SECONDS and was_writing:
        return "concurrent"
    return "provider" if had_entry else "cold"


def _read_from_unanswered(lookup: CacheLookup) -> int:
    """The tokens that only the parent, which got no answer, can have written."""
    usage, read = lookup.usage, lookup.usage.read or 0
    # Any other conversation may have written the tools and system prompt.
    intact = lookup.earlier and lookup.comparison.verdict == "append"
    others = lookup.readable(0).tokens if intact else usage.tokens_before(usage.prefix_end)
    whole = read >= usage.total - max(usage.rules.step, _UNCACHED_TAIL)
    return max(0, read - others) if whole or others < FULL_HIT * read else 0
