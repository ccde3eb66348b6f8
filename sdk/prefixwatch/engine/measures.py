"""The one definition of each figure. The command line, pages, alerts and reports only add these up."""

from typing import NamedTuple

from prefixwatch.schema.result import Finding, Result


class UsageMeasures(NamedTuple):
    calls: int
    failed: int
    unreported: int
    """Calls that may have been billed, yet do not say what they read. They are outside the token counts."""
    unpriced: int
    """Successful calls whose model has no price, or none for the cached tokens that they read or lost."""
    input_tokens: int
    read_tokens: int
    written_tokens: int
    costed: int
    """Calls whose cost is known."""
    cost_usd: float
    saved_usd: float
    output_reported: int
    """Successful calls that say how much they output. The rest, older calls among them, leave it unreported."""
    output_costed: int
    """Those of them whose output has a price."""
    output_tokens: int
    reasoning_tokens: int
    output_usd: float
    cost_estimated: int
    output_estimated: int
    """Calls whose part of `cost_usd`, and of `output_usd`, is an estimate."""


class ChangeMeasures(NamedTuple):
    breaks: int
    violations: int
    allowed: int
    drifts: int
    handoffs: int
    allowed_usd: float
    """Lost by an allowed move, and borne by that call or by its retry."""


class FindingMeasures(NamedTuple):
    calls: int
    tokens: int
    usd: float
    estimated_usd: float
    unpriced_tokens: int


class LoadMeasures(NamedTuple):
    loads: int
    load_usd: float
    """Lost by changing `tools` to load a capability, whether allowed or not."""


class Measures(NamedTuple):
    usage: UsageMeasures
    change: ChangeMeasures | None
    findings: list[tuple[Finding, FindingMeasures]]


SUMS = {
    "traffic": (*UsageMeasures._fields, *ChangeMeasures._fields, *LoadMeasures._fields),
    "findings": FindingMeasures._fields,
}
"""The names of all that is added up. Each is a column of the server's rollups."""


def measure(result: Result) -> Measures:
    change = _change(result) if result.changes or result.is_alarm else None
    return Measures(_usage(result), change, [(finding, _finding(finding)) for finding in result.findings])


def measure_loads(result: Result) -> LoadMeasures:
    return LoadMeasures(len(result.loaded), (result.lost_usd or 0) * bool(result.loaded and result.tools))


def counted_tokens(result: Result) -> tuple[int, int, int] | None:
    """Input, read and written, of a call that reports them."""
    if (tokens := result.tokens) is None or tokens.input is None or tokens.read is None:
        return None
    return tokens.input, min(tokens.read, tokens.input), tokens.written or 0


def _usage(result: Result) -> UsageMeasures:
    counts, cost = counted_tokens(result), result.cost_usd
    lacks_price = not result.priced or result.lost_usd is None or (counts is not None and cost is None)
    has_output = result.output_tokens is not None and not result.failed
    return UsageMeasures(
        1,
        result.failed,
        counts is None and result.maybe_billed,
        lacks_price and not result.failed,
        *counts or (0, 0, 0),
        cost is not None,
        cost or 0,
        result.saved_usd or 0,
        has_output,
        has_output and result.output_usd is not None,
        result.output_tokens or 0,
        result.reasoning_tokens or 0,
        result.output_usd or 0,
        result.cost_estimated,
        result.output_estimated,
    )


def _change(result: Result) -> ChangeMeasures:
    verdict = result.verdict
    allowed_usd = (result.lost_usd or 0) * result.bears_allowed_move
    return ChangeMeasures(
        verdict == "break",
        verdict == "violation",
        verdict == "allowed",
        bool(result.drift),
        verdict == "handoff",
        allowed_usd,
    )


def _finding(finding: Finding) -> FindingMeasures:
    usd = finding.usd or 0
    return FindingMeasures(1, finding.tokens, usd, usd * finding.estimated, finding.tokens * (finding.usd is None))
