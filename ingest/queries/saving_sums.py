"""The figures that come from the replay, in the shape in which `figures` breaks them down."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

from django.db.models import Model, Q

from ingest.dimensions import SERIES_LABELS
from ingest.models import Finding
from ingest.queries.savings import Savings, ledgers_in, savings_of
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
    by: tuple[str, ...]
    names: frozenset[str]
    finding_ids: frozenset[int] | None


def replayed_sums(
    scope: Scope, stretches: Sequence[Stretch], by: Sequence[str], only: Collection[str] | None, findings: Q | None
) -> Iterator[tuple[str, _Key, float]]:
    """Each figure's name, with the values of `by`, and an amount to add to it. A saving belongs to no capability."""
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
    question, needs_traffic = _Question(tuple(stretches), tuple(by), frozenset(names), wanted), names & {*_OF_TRAFFIC}
    plans = {pk: one for pk, one in savings_of(scope).items() if not one.since and (needs_traffic or one.has_steps)}
    answers = {pk: known for pk, one in plans.items() if (known := one.answers.get(question)) is not None}
    for pk, own in ledgers_in(scope, stretches, {pk: plans[pk] for pk in plans.keys() - answers}).items():
        if len(plans[pk].answers) >= _MOST_ANSWERS:
            plans[pk].answers.clear()
        answers[pk] = plans[pk].answers[question] = _answer(question, pk, plans[pk], own)
    for answer in answers.values():
        yield from answer


def _answer(
    question: _Question, project_id: int, savings: Savings, ledgers: Iterable[Ledger]
) -> list[tuple[str, _Key, float]]:
    stretches, by, names, wanted = question
    totals: defaultdict[tuple[str, _Key], float] = defaultdict(float)

    def add(ledger: Ledger, figures: dict[str, float], **given: object) -> None:
        given |= {"project": project_id, "capability": NO_CAPABILITY}
        key = tuple(given[name] if name in given else getattr(ledger, name) for name in by)
        for name in names.intersection(figures):
            totals[name, key] += figures[name]

    # With no price there is no plan, which must not read as if nothing better were achievable.
    is_replayed = not names.isdisjoint(_OF_TRAFFIC) and savings.draft.plan.fidelity is not None
    has_findings = not names.isdisjoint(_OF_FINDINGS)
    for ledger, fixed in map(savings.fixes.mend, ledgers) if is_replayed or has_findings else ():
        if is_replayed:
            add(ledger, dict(zip(_OF_TRAFFIC, savings.tokens_of(ledger, fixed), strict=True)))
        for cause, finding_id, figures in savings.steps_in(ledger, fixed) if has_findings else ():
            if (wanted is None or finding_id in wanted) and (finding_id or "finding" not in by):
                add(ledger, figures, cause=cause, finding=finding_id)
    for ledger, finding, figures in () if names.isdisjoint(_OF_FIXES) else savings.realised(stretches):
        if wanted is None or finding.pk in wanted:
            add(ledger, figures, cause=finding.cause, finding=finding.pk)
    return [(name, key, amount) for (name, key), total in totals.items() if (amount := round(total, _DECIMALS))]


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
