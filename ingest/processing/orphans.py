"""Keeps a conversation's past whole when its calls are judged again after retention has removed its start."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from ingest.storage.archive import StoredCalls
from prefixwatch.engine import Analysis
from prefixwatch.schema.result import Result


def reconcile(analyses: Sequence[Analysis], stored: Mapping[str, Result], archive: StoredCalls) -> Iterator[Analysis]:
    """The analyses to store. `stored` holds the present results of the calls that they would change."""
    referenced = {name for old in stored.values() for name in (old.parent, old.compared_with) if name}
    gone = referenced - archive.known(referenced)
    # A call without a parent has another's root only if it took that over here.
    kept_roots = {
        name: old.root for name, old in stored.items() if old.parent in gone or (not old.parent and old.root != name)
    }
    for analysis in _with_roots(analyses, kept_roots) if kept_roots else analyses:
        old = stored.get(analysis.result.id)
        lost_sight = old and (old.parent in gone or old.compared_with in gone)
        # Judged without the call that is gone, a break or a link would vanish from the past.
        if not (old and lost_sight and (old.changes or not analysis.result.parent)):
            yield analysis


def _with_roots(analyses: Sequence[Analysis], kept_roots: Mapping[str, str]) -> Iterator[Analysis]:
    """Those calls keep their roots, which pass on to their descendants and to the late calls that they continue."""
    judged_roots = {one.result.id: one.result.root for one in analyses}
    taken_over = {judged_roots[name]: root for name, root in kept_roots.items()}
    roots: dict[str | None, str] = {}
    for one in analyses:
        name, parent, root = one.result.id, one.result.parent, one.result.root
        if name in kept_roots:
            root = kept_roots[name]
        elif parent in roots and judged_roots[parent or ""] == root:
            root = roots[parent]
        elif one.is_new and root == name:
            root = taken_over.get(name, name)
        roots[name] = root
        yield replace(one, result=replace(one.result, root=root), state=replace(one.state, root=root))
