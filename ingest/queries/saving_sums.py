"""The figures that come from the replay, in the shape in which `figures` breaks them down."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, NamedTuple, cast

from django.db.models import Model, Q

from ingest.dimensions import SERIES_LABELS
from ingest.models import Finding
from ingest.queries.savings import Savings, Share, ledgers_in, savings_of
from ingest.queries.scope import Scope
from ingest.storage.spans import Stretch
from prefixwatch.schema.ledger import Ledger
from prefixwatch.schema.result import NO_CAPABILITY

_OF_FINDINGS = ("finding_calls", "finding_tokens", "finding_usd", "finding_estimated_usd", "possible_saving_usd")
_OF_TRAFFIC = ("planned_input_tokens", "planned_read_tokens")
_OF_FIXES = ("realised_usd", "promised_usd")
_DECIMALS = 9
_MOST_ANSWERS = 50
_Key = tuple[Any, ...]


class _Question(NamedTuple):
    stretches: tuple[Stretch, ...]
    edges: tuple[int, ...]
    by: tuple[str, ...]
    names: frozenset[str]
    finding_ids: frozenset[int] | None


def replayed_sums(
    scope: Scope,
    stretches: Sequence[Stretch],
    by: Sequence[str],
    only: Collection[str] | None,
    findings: Q | None,
    edges: Sequence[int] = (),
) -> Iterator[tuple[str, _Key, float]]:
    """Each figure's name, with the values of `by`, and an amount to add to it. A saving belongs to no capability.

    The amounts between two `edges` may all be given under one of the hours there.
    """
    names = {name for name in (*_OF_FINDINGS, *_OF_TRAFFIC, *_OF_FIXES) if only is None or name in only}
    if scope.capabilities or not {"finding", "cause", "capability"}.isdisjoint(by):
        names -= set(_OF_TRAFFIC)
    is_known = set(by) <= {*SERIES_LABELS, "hour", "project", "finding", "cause", "capability"}
    if not (names and is_known) or NO_CAPABILITY not in (scope.capabilities or [NO_CAPABILITY]):
        return
    wanted = None
    if findings:
        rows = Finding.objects.filter(_of_findings(findings), project_id__in=scope.project_ids)
        kinds = dict(rows.values_list("pk", "kind"))
        of_any = (*_OF_TRAFFIC, *_OF_FIXES, "possible_saving_usd")
        if names.isdisjoint(of_any) and Finding.Kind.OPPORTUNITY not in kinds.values():
            return
        wanted = frozenset(kinds)
    scope = replace(scope, filters={**scope.filters, "capability": ()})
    question = _Question(tuple(stretches), tuple(edges), tuple(by), frozenset(names), wanted)
    needs_traffic = names & {*_OF_TRAFFIC}
    plans = {pk: one for pk, one in savings_of(scope).items() if not one.since and (needs_traffic or one.has_steps)}
    answers = {pk: known for pk, one in plans.items() if (known := one.answers.get(question)) is not None}
    for pk, own in ledgers_in(scope, stretches, {pk: plans[pk] for pk in plans.keys() - answers}, edges).items():
        if len(plans[pk].answers) >= _MOST_ANSWERS:
            plans[pk].answers.clear()
        answers[pk] = plans[pk].answers[question] = _answer(question, plans[pk], own)
    for answer in answers.values():
        yield from answer


def _answer(question: _Question, savings: Savings, ledgers: list[Ledger]) -> list[tuple[str, _Key, float]]:
    of_share = {"cause": attrgetter("cause"), "finding": attrgetter("finding_id")}
    constant = {"project": lambda _: savings.project.pk, "capability": lambda _: NO_CAPABILITY}
    readers = [of_share.get(name) or constant.get(name) or attrgetter(f"ledger.{name}") for name in question.by]
    totals: defaultdict[tuple[str, _Key], float] = defaultdict(float)
    for share in _shares_for(question, savings, ledgers):
        key = tuple([read(share) for read in readers])
        for name in question.names.intersection(share.figures):
            totals[name, key] += share.figures[name]
    return [(name, key, amount) for (name, key), total in totals.items() if (amount := round(total, _DECIMALS))]


def _shares_for(question: _Question, savings: Savings, ledgers: list[Ledger]) -> Iterator[Share]:
    stretches, _, by, names, wanted = question
    shares = savings.shares_of(ledgers)
    # With no price there is no plan, which must not read as if nothing better were achievable.
    if not names.isdisjoint(_OF_TRAFFIC) and savings.draft.plan.fidelity is not None:
        yield from shares.in_traffic
    for share in () if names.isdisjoint(_OF_FINDINGS) else shares.in_steps:
        if (wanted is None or share.finding_id in wanted) and (share.finding_id or "finding" not in by):
            yield share
    for ledger, finding, figures in () if names.isdisjoint(_OF_FIXES) else savings.realised(stretches):
        if wanted is None or finding.pk in wanted:
            yield Share(ledger, figures, finding.cause, finding.pk)


def _of_findings(condition: Q) -> Q:
    """A condition on a rollup's finding, as one on findings themselves."""
    parts = []
    for child in condition.children:
        if isinstance(child, Q):
            parts.append(_of_findings(child))
        else:
            lookup, value = cast(tuple[str, object], child)
            field = re.sub("^finding(_id)?(__)?", "", lookup)
            parts.append(
                Q(({"": "pk", "in": "pk__in"}.get(field, field), value.pk if isinstance(value, Model) else value))
            )
    return Q(*parts, _connector=condition.connector, _negated=condition.negated)
