"""A report's plan and its verified fixes, in words."""

from collections.abc import Sequence

from django.utils import dateformat, timezone

from dashboard import formatting
from dashboard.rounding import Rounding
from ingest.models import Finding
from ingest.queries import Figures, FixRow
from prefixwatch.schema.plan import Plan, Step
from prefixwatch.wording.amounts import dollars
from prefixwatch.wording.steps import fidelity_sentence

MOST_STEPS = 20


def lead_of(plan: Plan) -> str:
    if not plan.steps:
        lead = "The replay finds no change that would lower the bill." if plan.agents else ""
        return " ".join(filter(None, (lead or fidelity_sentence(plan), plan.caveat)))
    rounding, spent, saving = Rounding(plan.saving_usd), plan.spent_usd, plan.saving_usd
    inside = f", of which {rounding.text(plan.avoidable_usd)} is avoidable spend" if plan.avoidable_usd else ""
    return (
        f"With the plan carried out, input that cost {rounding.text(spent)} would have cost "
        f"{rounding.rest(spent, saving)}. That saves {dollars(saving)}{inside}. {plan.caveat}"
    ).strip()


def plan_facts(plan: Plan) -> list[tuple[str, str]]:
    facts = [("In all", lead_of(plan))]
    amounts = Rounding(plan.saving_usd).parts([step.saving_usd for step in plan.steps], plan.saving_usd)
    for number, (step, amount) in enumerate(zip(plan.steps[:MOST_STEPS], amounts, strict=False), 1):
        told = f"Saves {'about ' * step.estimated}{amount} for {_place(step)}. {step.fix}"
        facts.append((f"{number}. {step.title}", told))
    if rest := plan.steps[MOST_STEPS:]:
        facts.append((f"{len(rest):,} more", f"Together they save {dollars(sum(step.saving_usd for step in rest))}."))
    return [*facts, ("Fidelity", fidelity_sentence(plan))] if plan.steps else facts


def fix_facts(rows: Sequence[FixRow], total: Figures) -> list[tuple[str, str]]:
    facts = [("In all", _saved(total))]
    for row in rows[:MOST_STEPS]:
        fix, day = row.fix, dateformat.format(timezone.localtime(row.fix.fixed_at), "j M Y")
        when = (
            f"in release {fix.release} " * bool(fix.release) + f"on {day}" + ", and reopened since" * bool(fix.ended_at)
        )
        facts.append(
            (formatting.finding_title(row.finding), f"Fixed for {_place(row.finding)} {when}. {_saved(row.figures)}")
        )
    if rest := rows[MOST_STEPS:]:
        facts.append((f"{len(rest):,} more", _saved(Figures.total(row.figures for row in rest))))
    return facts if rows else []


def _saved(figures: Figures) -> str:
    return f"Saved {dollars(figures.realised_usd)}, where the plan had promised {dollars(figures.promised_usd)}."


def _place(one: Step | Finding) -> str:
    return " · ".join(filter(None, (one.agent, formatting.provider_name(one.provider), one.environment)))
