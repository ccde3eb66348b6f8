"""Fills the database for benchmarks/pages.py.

Two days of the synthetic sample go through the engine. Their conversations are then copied, under other ids, labels
and times, through ingest's own writer, which caps labels, keeps findings and adds to the rollups as it always does.
The copies are not judged again. They have as many rows in the engine's index as the originals, under other keys.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from itertools import islice
from random import Random
from typing import Any

from django.utils import timezone
from msgspec.structs import replace

from dashboard.sample.traffic import exchanges_of_day
from ingest.models import Project
from ingest.models.packing import digest_of
from ingest.processing import worker
from ingest.processing.repeats import Arrival
from ingest.processing.writer import ResultWriter
from ingest.queries import StoredCalls
from prefixwatch.engine import Analysis, analyse
from prefixwatch.times import from_micros, to_micros
from prefixwatch.wire import Fingerprinter
from prefixwatch.wire.intake import Intake

DAYS = 30
_FAULTY_DAY, _SOUND_DAY = 10, 1
_SLICE = 4000
_RELEASE_EVERY = timedelta(days=2)
Labeller = Callable[[int, dict[str, Any]], dict[str, Any]]


def seeds(project: Project) -> list[list[Analysis]]:
    now = timezone.now()
    intake = Intake(Fingerprinter(bytes(project.hash_key)), now)
    exchanges = (one for day in (_SOUND_DAY, _FAULTY_DAY) for one in exchanges_of_day(now - timedelta(days=14), day))
    calls = [call for exchange in exchanges for call in intake.add(exchange)] + intake.finish()
    conversations = defaultdict(list)
    for analysis in analyse(calls, project.catalog, StoredCalls(project.pk, 0), ()):
        conversations[analysis.call.conversation or analysis.call.id].append(analysis)
    return list(conversations.values())


def fill(project: Project, conversations: list[list[Analysis]], calls: int, relabel: Labeller | None = None) -> None:
    progress, copies = project.progress, islice(_copies(conversations, calls, relabel), calls)
    while chunk := list(islice(copies, _SLICE)):
        arrived = min(max(one.call.micros for one in chunk), to_micros(timezone.now()))
        arrivals = {one.call.id: Arrival(one.call, 0, arrived, live=False) for one in chunk}
        writer = ResultWriter(project.pk, StoredCalls(project.pk, 0), chunk, arrivals)
        with writer.committing(progress, last_received_at=from_micros(arrived)):
            pass
    while worker.work_slice(project.pk):  # the replay
        pass


def _copies(conversations: list[list[Analysis]], calls: int, relabel: Labeller | None) -> Iterator[Analysis]:
    """Each of the sample's six agents twice, in two environments, each with a release of its own every other day."""
    chance, made, start = Random(1), 0, timezone.now() - timedelta(days=DAYS)
    while True:
        conversation, twin = chance.choice(conversations), chance.choice(("-eu", "-us"))
        begins = start + timedelta(days=DAYS, hours=-1) * made / calls
        opening, suffix = conversation[0].call, f"-{made}"
        labels = {
            "agent": opening.agent + twin,
            "environment": "staging" if chance.random() < 0.1 else "production",
            "release": f"{opening.agent}{twin}@{(begins - start) // _RELEASE_EVERY}",
            "conversation": opening.conversation + suffix,
        }
        for analysis in conversation:
            time = begins + timedelta(microseconds=analysis.call.micros - opening.micros)
            yield _copy(analysis, time, suffix, twin, relabel(made, labels) if relabel else labels)
            made += 1


def _copy(analysis: Analysis, time: datetime, suffix: str, twin: str, labels: dict[str, Any]) -> Analysis:
    result, salt = analysis.result, digest_of(suffix)
    ids = {
        name: (other := getattr(result, name)) and other + suffix for name in ("id", "root", "parent", "compared_with")
    }
    capabilities = {
        name: tuple(capability + twin for capability in getattr(result, name))
        for name in ("usable", "loaded", "capabilities")
    }
    return replace(
        analysis,
        result=replace(result, time=time, **ids, **capabilities, **labels),
        call=replace(analysis.call, id=ids["id"], micros=to_micros(time), **labels),
        position=analysis.position._replace(micros=to_micros(time), id=ids["id"]),
        index_keys={key ^ salt for key in analysis.index_keys},
        lookup_keys={key ^ salt: most for key, most in analysis.lookup_keys.items()},
    )
