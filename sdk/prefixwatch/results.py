"""Results and plans as users see them: with their own ids, and with the advice written out."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from prefixwatch.engine import analyse
from prefixwatch.schema.catalog import Catalog
from prefixwatch.schema.fingerprint import Fingerprint
from prefixwatch.schema.identity import SEPARATOR, distinct, id_of
from prefixwatch.schema.ledger import Example, Sketch
from prefixwatch.schema.plan import Plan
from prefixwatch.schema.result import Result
from prefixwatch.wording.advice import with_advice
from prefixwatch.wording.steps import with_words

_OfCall = TypeVar("_OfCall", Example, Sketch)


def results_of(calls: Iterable[Fingerprint], catalog: Catalog | None = None) -> Iterator[Result]:
    """Judges calls as they were sent, leaving out repeats."""
    return (as_shown(analysis.result) for analysis in analyse(distinct(calls), catalog))


def plan_as_shown(plan: Plan) -> Plan:
    steps = [replace(step, example=step.example and _with_id(step.example)) for step in plan.steps]
    agents = [replace(agent, sketch=agent.sketch and _with_id(agent.sketch)) for agent in plan.agents]
    return with_words(replace(plan, steps=tuple(steps), agents=tuple(agents)))


def _with_id(part: _OfCall) -> _OfCall:
    return replace(part, call=id_of(part.call))


def as_shown(result: Result) -> Result:
    names = result.id, result.root, result.parent, result.compared_with
    if SEPARATOR in "".join(filter(None, names)):
        call, root, parent, other = (name and id_of(name) for name in names)
        result = replace(result, id=call, root=root, parent=parent, compared_with=other)
    return with_advice(result)
