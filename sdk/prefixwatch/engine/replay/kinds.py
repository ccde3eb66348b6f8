"""Which of an agent's kinds of prompt were priced with the shared breakpoint behind text that only some share.

Such a breakpoint is *deep*. A step must say so, as the other place can raise the bill.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from itertools import combinations, product

from prefixwatch.engine.replay.openings import Layouts
from prefixwatch.schema.causes import TEXT_CAUSES
from prefixwatch.schema.identity import id_of
from prefixwatch.schema.ledger import LONG, SHORT, Kind

_MOST_KINDS, _LATEST_OPENINGS = 20, 6
_A_FEW = 0.1
_REPAIRS = [frozenset(some) for count in range(len(TEXT_CAUSES) + 1) for some in combinations(TEXT_CAUSES, count)]
_CASES = [*product((SHORT, LONG), _REPAIRS)]
"""In the order of `Kind.is_deep`."""


class Kinds:
    """A ledger's `kinds` in the making."""

    def __init__(self) -> None:
        self._tokens: Counter[int] = Counter()
        self._latest: defaultdict[int, deque[Layouts]] = defaultdict(lambda: deque(maxlen=_LATEST_OPENINGS))

    def add(self, layouts: Layouts) -> None:
        if layouts.sizes.usage.needs_breakpoints and not layouts.is_later_turn:
            self._tokens[layouts.lineage] += layouts.sizes.total
            self._latest[layouts.lineage].append(layouts)

    def kinds(self) -> dict[int, Kind]:
        found = {}
        for lineage, tokens in self._tokens.most_common(_MOST_KINDS):
            latest = self._latest[lineage]
            is_deep = tuple(any(one.is_deep(*case) for one in latest) for case in _CASES)
            found[lineage] = Kind(tokens, latest[-1].sizes.usage.call.fingerprint.id, is_deep)
        return found


def added_kinds(in_order: Iterable[Mapping[int, Kind]]) -> dict[int, Kind]:
    """Each goes by its latest rule."""
    found: dict[int, Kind] = {}
    for kinds in in_order:
        for lineage, kind in kinds.items():
            found[lineage] = kind._replace(tokens=kind.tokens + found[lineage].tokens) if lineage in found else kind
        if len(found) > _MOST_KINDS:
            found = dict(sorted(found.items(), key=lambda pair: pair[1], reverse=True)[:_MOST_KINDS])
    return found


def deep_in(kinds: Iterable[Kind], ttl: int, repairs: frozenset[str]) -> tuple[bool, str | None]:
    """Whether it is deep in more than a few. Unless that is nearly all, also the id of a call in which it is."""
    case, every = _CASES.index((max(ttl, SHORT), repairs.intersection(TEXT_CAUSES))), [*kinds]
    deep = [kind for kind in every if kind.is_deep[case]]
    share = sum(kind.tokens for kind in deep) / (sum(kind.tokens for kind in every) or 1)
    return share > _A_FEW, id_of(max(deep).call) if _A_FEW < share < 1 - _A_FEW else None
