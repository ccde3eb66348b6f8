"""Takes one call through the stages, each returning a value for the next: matching, diff, cache and pricing."""

from msgspec.structs import replace

from prefixwatch.engine.cache import (
    CacheLookup,
    CacheUsage,
    Outcome,
    find_ancestor_entry,
    find_shared_prefix,
    outcome_of,
)
from prefixwatch.engine.call import Call
from prefixwatch.engine.chains import size_of
from prefixwatch.engine.diff import Comparison, compare, inherits_prefix, loads_in, usable_capabilities
from prefixwatch.engine.findings import findings_of
from prefixwatch.engine.index import Index, InheritedState, Judged
from prefixwatch.engine.matching import Parent, find_parent
from prefixwatch.engine.outline import outline_of
from prefixwatch.engine.pricing import Prices, price
from prefixwatch.engine.providers import Rates
from prefixwatch.engine.setup import Setup
from prefixwatch.schema.result import Explanation, Result, Tokens
from prefixwatch.times import from_micros


def judge(call: Call, index: Index) -> tuple[Result, InheritedState]:
    if parent := find_parent(call, index):
        call = _under_rules_of_last_answer(call, parent.judged, index)
        comparison = compare(parent.judged, call, parent.reply_at, index)
        state = _inherit(call, parent.judged, comparison)
        lookup = find_ancestor_entry(CacheUsage(Judged(call, state)), parent, comparison, index)
        if lookup.comparison.verdict == "reset" and comparison.only_history_changed:
            comparison = replace(comparison, verdict="reset")
            state = replace(state, dropped=0, spared=0, has_broken=False)
    else:
        state = InheritedState(call.fingerprint.id, loaded=tuple(loads_in(call.fingerprint.history).items()))
        lookup = find_shared_prefix(CacheUsage(Judged(call, state)), index)
        comparison = lookup.comparison
    if lookup.cold_since:
        state = replace(state, cold_since=lookup.cold_since)
    rates = call.target.rates(call.fingerprint, lookup.usage.total)
    outcome = outcome_of(lookup, parent and parent.judged.call, rates)
    return _result(parent, comparison, lookup, outcome, rates, price(lookup.usage, outcome, rates)), state


def _under_rules_of_last_answer(call: Call, parent: Judged, index: Index) -> Call:
    """Only a reply tells which model stands behind a deployment's name, and a failed call has none."""
    if call.fingerprint.reply.model:
        return call
    answered = (index.get(parent.state.baseline) or parent).call
    if answered.model != call.model or answered.rules == call.rules:
        return call
    setup = Setup(call.fingerprint, call.target.under(answered.rules), call.toolset)
    return Call(call.fingerprint, setup, outline_of(call.fingerprint.history))


def _inherit(call: Call, parent: Judged, comparison: Comparison) -> InheritedState:
    earlier, theirs = parent
    sent, before = call.fingerprint, earlier.fingerprint
    # Without a label, a fork is most likely somebody else's conversation, with the same worked examples.
    starts_anew = not sent.conversation and comparison.verdict == "branch"
    held = 0
    if call.continues_state:
        prefix = size_of(earlier.toolset.visible) + size_of(before.system) if inherits_prefix(call) else 0
        held = theirs.held + size_of(before.history) + prefix
    dropped = theirs.dropped + _bytes_dropped(earlier, call, comparison)
    inherited = tuple(loads_in(sent.history).items()) if comparison.forks else theirs.loaded
    return InheritedState(
        root=sent.id if starts_anew else theirs.root,
        baseline=(theirs.baseline if before.failed else before.id) if sent.failed else None,
        origin=(theirs.origin if earlier.continues_state else before.id) if call.continues_state else None,
        held=held,
        loaded=tuple(dict(inherited + comparison.loaded).items()),
        dropped=dropped,
        spared=dropped + theirs.spared * (not theirs.has_broken),
        has_broken=comparison.verdict == "break" and dropped > 0,
    )


def _bytes_dropped(earlier: Call, call: Call, comparison: Comparison) -> int:
    """What a trim or a cleared result took out of the history."""
    if comparison.reply_at is None or all(change.part != "history" for change in comparison.changes):
        return 0
    return max(0, size_of(earlier.fingerprint.history) - size_of(call.fingerprint.history[: comparison.reply_at]))


def _result(
    parent: Parent | None,
    comparison: Comparison,
    lookup: CacheLookup,
    outcome: Outcome,
    rates: Rates | None,
    prices: Prices,
) -> Result:
    """`comparison` is with the parent. The lookup's differs from it only after a failed call."""
    call, state = lookup.usage.call, lookup.usage.state
    sent, before = call.fingerprint, parent and parent.judged.call.fingerprint
    usage, diagnosis, cause = sent.reply.usage, sent.reply.diagnosis, comparison.cause
    # A retry is an append to the call that failed, yet it bears that call's loss.
    blamed = lookup.comparison if outcome.lost.tokens and comparison.verdict != "handoff" else comparison
    other = lookup.earlier.call.fingerprint if lookup.earlier and blamed is lookup.comparison else before
    estimated = outcome.lost.estimated or prices.lost_estimated
    findings = findings_of(call, blamed, outcome.lost.tokens, prices.lost, estimated=estimated)
    explanation = outcome.explanation
    if blamed.verdict == "allowed" and not (explanation and explanation.is_about_billing):
        explanation = Explanation("allowed")
    achievable = None
    if usage and usage.read is not None and usage.input is not None:
        achievable = min(usage.input, usage.read + sum(finding.tokens for finding in findings))
    return Result(
        id=sent.id,
        time=from_micros(sent.micros) if sent.timed else None,
        api=sent.api,
        provider=call.target.provider,
        model=call.target.model,
        status=sent.status,
        failed=sent.failed,
        environment=sent.environment,
        agent=sent.agent,
        release=sent.release,
        conversation=sent.conversation,
        request_id=sent.request_id,
        trace_id=sent.trace_id,
        root=state.root,
        parent=before.id if before else None,
        link=parent and parent.link,
        verdict=comparison.verdict,
        cause=cause.cause if cause and parent else None,
        path=cause.path if cause else None,
        drift=cause.cause if cause and not parent else None,
        compared_with=other.id if other and (parent or blamed.changes) else None,
        changes=blamed.changes,
        tools=blamed.tools,
        capabilities=blamed.capabilities,
        loaded=tuple(name for name, _ in comparison.loaded),
        usable=usable_capabilities(call, state.loaded),
        tokens=Tokens(usage.input, usage.read, usage.written) if usage else None,
        achievable_tokens=achievable,
        miss=outcome.miss,
        note=None,
        lost_tokens=outcome.lost.tokens,
        lost_usd=prices.lost,
        estimated=estimated,
        cost_usd=prices.cost,
        saved_usd=prices.saved,
        priced=rates is not None,
        findings=findings,
        diagnosis=diagnosis,
        diagnosis_comparable=bool(diagnosis and before and diagnosis.compared_with == before.reply.id != ""),
        explanation=explanation,
        tags=sent.tags,
        output_tokens=usage.output if usage else None,
        reasoning_tokens=usage.reasoning if usage else None,
        output_usd=prices.output,
        total_usd=prices.total,
        first_byte_ms=sent.first_byte_ms,
        framework=sent.framework,
        cost_estimated=prices.cost_estimated,
        output_estimated=prices.output_estimated,
    )
