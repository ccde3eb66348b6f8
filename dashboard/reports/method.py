"""How a report's figures were reached, in words."""

from django.utils import dateformat

from dashboard.formatting import count, estimated_spend
from ingest.models import Project
from ingest.queries import Figures
from prefixwatch.engine import RULES_AS_OF, price_source
from prefixwatch.wording.amounts import dollars, percent


def shares_of(totals: Figures) -> dict[str, float | None]:
    """How much of the figures is missing or estimated."""
    ratios = {
        "unpriced_share": (totals.unpriced, totals.calls),
        "unreported_share": (totals.unreported, totals.calls),
        "estimated_share": (totals.estimated_usd, totals.avoidable_usd),
    }
    return {name: min(1, part / whole) if whole else None for name, (part, whole) in ratios.items()}


def explain(project: Project, totals: Figures) -> list[tuple[str, str]]:
    own_prices, apart = len(project.catalog.prices), totals.expected_usd + totals.allowed_usd
    overrides = f"The project's own prices ({own_prices}) take their place where they apply. " if own_prices else ""
    cost_apart = f"; the priced ones cost {dollars(apart)}" if apart else ""
    unreported = f" It leaves out the output of {count(totals.output_unreported)} calls that did not report it."
    unpriced = f" The output of {count(totals.output_unpriced)} calls has no price."
    notes = {
        "Prices": f"US dollars, at the list price in force when each call was sent, from {price_source()}. {overrides}"
        f"Providers' cache rules are as of {dateformat.format(RULES_AS_OF, 'j F Y')}.",
        "Total spend": "Input and output tokens, reasoning included, and fees for searches. An invoice may add storage."
        f"{unreported * bool(totals.output_unreported)}{unpriced * bool(totals.output_unpriced)}"
        f" {estimated_spend(totals)}".rstrip(),
        "Input cost": "Input tokens only, cache reads and writes included.",
        "Saved by caching": "What the same input would have cost uncached, less what it cost. "
        "It is negative where writing the cache cost more than reading it saved.",
        "Avoidable spend": "What the tokens lost to breaks and drift cost above the cache-read price. "
        f"Findings marked expected and allowed moves are left out{cost_apart}.",
        "Possible saving": "What the plan saves beyond the avoidable spend, by a replay of the calls through a model "
        "of each provider's cache. It is an estimate, and is negative for calls that only write what others read.",
        "Realised saving": "What the calls since a verified fix would have cost with the fault, at their own sizes and "
        "prices, less what they cost. It is an estimate. The promised saving is what the plan had put on the fix per "
        "call, for as many calls.",
        **_gaps(totals),
        "Breakdowns": "Each sums to the total before its cells are rounded. A call and its cost are split "
        "evenly among the capabilities usable in it, and a loss among those that caused it, so counts can be "
        "fractions. (none) is traffic without that label, and (other) is labels beyond the project's cap.",
    }
    return list(notes.items())


def _gaps(totals: Figures) -> dict[str, str]:
    shares = {name: percent(share) for name, share in shares_of(totals).items()}
    of_all = f"of {count(totals.calls)} calls"
    estimated = (
        f"{dollars(totals.estimated_usd)} of the avoidable spend ({shares['estimated_share']}) is an estimate, "
        "made where usage does not show what was lost."
    )
    unpriced = (
        f"{count(totals.unpriced)} {of_all} ({shares['unpriced_share']}) went to a model without a known price. "
        "Their tokens are counted and their dollars are not."
    )
    unreported = (
        f"{count(totals.unreported)} {of_all} ({shares['unreported_share']}) did not say what was read from the cache. "
        "They are left out of tokens and hit rates, and of costs that depend on it."
    )
    return {
        "Estimated": estimated if totals.estimated_usd else "None of the avoidable spend is an estimate.",
        "Unpriced": unpriced if totals.unpriced else "No call went to a model without a known price.",
        "Unreported": unreported if totals.unreported else "No successful call left its cache usage unreported.",
    }
