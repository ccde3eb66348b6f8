"""Finds the models and releases that ran beside a fault, and the later releases of another program among them."""

import sys
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec.structs import replace

from prefixwatch.engine.replay.merging import merged
from prefixwatch.engine.replay.succession import CallTimes, ran_as_extra, ran_beside, successors
from prefixwatch.schema.fault import Bystanders
from prefixwatch.schema.fingerprint import SHORT_HASH_SIZE, Fingerprint
from prefixwatch.schema.ledger import Ledger

_RECURRING, _ALIKE = 0.1, 2 / 3


class Calls(CallTimes, Protocol):
    def prompts(self, ledger: Ledger) -> Sequence[frozenset[int]]:
        """The `pieces_of` one call from each of its latest conversations."""


def pieces_of(call: Fingerprint) -> frozenset[int]:
    """Of its tools and system prompt. Most of them outlast an edit."""
    pieces = {int.from_bytes(tool.exact) for tool in call.tools}
    for block in call.system:
        lines = (block.lines[at : at + SHORT_HASH_SIZE] for at in range(0, len(block.lines), SHORT_HASH_SIZE))
        pieces.update(block.chunk_ids or map(int.from_bytes, lines))
    return frozenset(pieces)


def bystanders_of(faulty: Sequence[Ledger], ledgers: Sequence[Ledger], calls: Calls) -> Bystanders:
    """Both are in order."""

    def alongside(label: str, values: set[str], among: Sequence[Ledger]) -> tuple[str, ...]:
        own = {value: [one for one in among if getattr(one, label) == value] for value in sorted(values)}
        return tuple(value for value, its in own.items() if ran_beside(faulty, its, calls))

    releases, start = {one.release for one in faulty}, faulty[0].first_micros
    same = [one for one in ledgers if one.release in releases]
    rest = [one for one in ledgers if one.release not in releases]
    others = [one for one in rest if one.last_micros >= start]
    models = {one.model for one in same} - {one.model for one in faulty}
    older = {one.release for one in ledgers if one.first_micros < start}  # one that began later may be the fix
    found = Bystanders(alongside("model", models, same), alongside("release", older, others))
    last = max(one.last_micros for one in faulty)
    until_then = [one for one in same if one.first_micros <= last]

    def ran_with(some: Sequence[Ledger]) -> bool:
        return ran_beside(faulty, some, calls) or ran_as_extra(until_then, some, calls)

    if not ran_with(rest):
        return found
    apart = with_strangers(replace(found, prompt=_recurring(faulty, calls)), others, calls)
    found = apart if ran_with([one for one in rest if one.release in apart.strangers]) else found
    if not ran_as_extra(until_then, _alike(found, rest), calls):
        return found
    return with_successors(found, releases, ledgers, start)


def with_strangers(bystanders: Bystanders, ledgers: Sequence[Ledger], calls: Calls) -> Bystanders:
    """Judges these ledgers' releases anew, as a release's first few calls may not be typical of it."""
    if (own := bystanders.prompt) is None:
        return bystanders
    ledgers = [one for one in ledgers if one.model not in bystanders.models]
    releases = {one.release for one in ledgers}
    strangers = set(bystanders.strangers) - releases
    for release in releases:
        its = _recurring([one for one in ledgers if one.release == release], calls)
        if len(own & its) < _ALIKE * len(own | its):
            strangers.add(release)
    return replace(bystanders, strangers=tuple(sorted(strangers)))


def with_successors(
    bystanders: Bystanders, faulty: Collection[str], ledgers: Sequence[Ledger], since_micros: int
) -> Bystanders:
    """Judges anew which of the releases that came after that time follow these, which were a job's or a canary's."""
    judged = successors([one for one in _alike(bystanders, ledgers) if one.release not in faulty], since_micros)
    own = dict.fromkeys([*faulty, *(bystanders.all_but or ())], True) | judged
    return replace(bystanders, all_but=tuple(sorted(release for release, is_own in own.items() if is_own)))


def _alike(bystanders: Bystanders, ledgers: Sequence[Ledger]) -> list[Ledger]:
    return [one for one in ledgers if one.release not in bystanders.strangers]


def _recurring(ledgers: Sequence[Ledger], calls: Calls) -> frozenset[int]:
    prompts = [pieces for one in merged(ledgers, sys.maxsize) for pieces in calls.prompts(one)]
    counts, least = Counter(piece for pieces in prompts for piece in pieces), min(2, len(prompts))
    return frozenset(piece for piece, count in counts.items() if count >= max(least, _RECURRING * len(prompts)))
