"""How figures and names are written. Templates get these as filters from `{% load formatting %}`."""

from datetime import datetime, timedelta

from django.utils import timezone
from django.utils.html import conditional_escape, format_html
from django.utils.safestring import SafeString, mark_safe
from django.utils.timesince import timesince

from dashboard.filters import NONE
from ingest.dimensions import OTHER
from ingest.models import Finding
from ingest.queries import NOTHING, Figures, FindingRow
from prefixwatch.engine import provider_names
from prefixwatch.schema.catalog import Catalog
from prefixwatch.schema.causes import TITLES
from prefixwatch.wording.amounts import MISSING, UNPRICED, WHY_ESTIMATED, dollars, partly_priced, spend


def roughly(estimated_calls: float) -> str:
    """What stands before an amount."""
    return "≈" * (estimated_calls > NOTHING)


def total_spend(figures: Figures) -> str:
    return roughly(figures.total_estimated) + spend(figures.total_usd, figures.total_unpriced, figures.total_unreported)


def output_cost(figures: Figures) -> str:
    amount = spend(figures.output_usd, figures.output_unpriced, figures.output_unreported)
    return roughly(figures.output_estimated) + amount


def estimated_spend(figures: Figures) -> str:
    if not roughly(figures.total_estimated):
        return ""
    return f"Total spend is an estimate for {count(figures.total_estimated)} of the calls, where {WHY_ESTIMATED}."


def avoidable(figures: Figures) -> str:
    return partly_priced(figures.avoidable_usd, figures.unpriced_tokens)


def possible_saving(figures: Figures) -> str:
    """Unknown for calls that have no price, or that the replay does not cover."""
    if not figures.possible_saving_usd and figures.unpriced >= figures.calls - figures.failed > 0:
        return UNPRICED
    return MISSING if figures.is_saving_unknown else dollars(figures.possible_saving_usd)


def realised(figures: Figures, when: str = "in this period") -> str:
    saved = (
        f"has cost {dollars(-figures.realised_usd)} more"
        if figures.realised_usd < 0
        else f"has saved {dollars(figures.realised_usd)}"
    )
    return f"The fix {saved} {when}. For as many calls, the plan had promised {dollars(figures.promised_usd)}."


def finding_cost(row: FindingRow) -> str:
    if row.finding.kind == Finding.Kind.VIOLATION:
        return "free"
    return partly_priced(row.usd, row.figures.finding_unpriced_tokens)


def finding_tone(finding: Finding) -> str:
    return {"loss": "verdict-break", "violation": "verdict-violation"}.get(finding.kind, "info")


def count(amount: float) -> str:
    """A call that is split between capabilities leaves a fraction."""
    if 0 < amount < 0.05:
        return "<0.1"
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:,.1f}".removesuffix(".0")


def round_dollars(amount: float) -> str:
    """For a headline, where cents would distract."""
    return f"${amount:,.0f}" if amount >= 100 else dollars(amount)


def magnitude(amount: float) -> float:
    return abs(amount)


def share_of(part: float, whole: float) -> str:
    """For a style attribute."""
    return f"{part / whole:.4f}"


def ago(moment: datetime) -> str:
    if timezone.now() - moment < timedelta(minutes=1):
        return "just now"
    return f"{timesince(moment, depth=1)} ago"


def moment(time: datetime) -> str:
    """In the viewer's time zone, with the year only if it is not this one."""
    local = timezone.localtime(time)
    year = "" if local.year == timezone.localdate().year else f" {local.year}"
    return f"{local.day} {local:%b}{year}, {local:%H:%M:%S}"


def label(value: str) -> str:
    return value or NONE


def provider_name(provider: str) -> str:
    return provider_names().get(provider) or label(provider)


def is_gateway(provider: str) -> bool:
    """A call whose provider is not known is filed under its host."""
    return provider not in ("", "unknown", OTHER, *provider_names())


def provider_behind(host: str, catalog: Catalog) -> str:
    return catalog.provider_behind(host) or ""


def label_of(value: str, dimension: str) -> str:
    return provider_name(value) if dimension == "provider" else label(value)


def cause_title(cause: str) -> str:
    """Of a cause or of a miss."""
    return TITLES.get(cause, cause)


def miss_title(miss: str) -> str:
    """A miss that counts other calls than its finding does has a name of its own."""
    return "No cache breakpoint" if miss == "no_breakpoint" else cause_title(miss)


def finding_title(finding: Finding) -> str:
    title = cause_title(finding.cause)
    return f"{title}: {finding.subject}" if finding.subject else title


def with_code(text: str) -> SafeString:
    """Escaped, with what stands between backticks as code."""
    pieces = text.split("`")
    if len(pieces) % 2 == 0:
        pieces[-2:] = ["`".join(pieces[-2:])]
    return mark_safe(
        "".join(
            format_html("<code>{}</code>", piece) if place % 2 else conditional_escape(piece)
            for place, piece in enumerate(pieces)
        )
    )
