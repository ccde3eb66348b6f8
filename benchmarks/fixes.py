"""Are fixes verified, and their savings right? python -m benchmarks.fixes FOLDER [--seeds 1 2] [--unlabelled] [NAME...]

The folder holds `scenarios.py` and `provider.py`: workloads, and a reference cache that bills them. Each faulty one is
sent as a release, and then twice over, with other text, as the next: repaired, and in another project as it was. The
right saving is the reference's bill for that later traffic with the fault, less its bill without.
"""

import argparse
import os
import sys
import tempfile
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import django

TOLERANCE = 0.05
_DAY = 86_400


def billed(reference, scenario, seeds, day, markers, *, repaired):
    """The traffic of each seed, one after the other."""
    scenarios, provider = reference
    calls, start = [], day * _DAY
    for seed in seeds:
        own = list(scenario.traffic(scenarios.Writer(seed), repaired))
        for call in own:
            call.time += start
            call.conversation = call.conversation and f"{seed}-{call.conversation}"
        calls, start = calls + own, max(call.time for call in own) + 60
    return list(provider.claude(calls, markers) if markers else provider.gpt(calls))


def send(project, bills, release, *, labelled):
    from tests.support.store import store

    exchanges = []
    for one in bills:
        response = one.exchange["response"] | {"id": f"{one.exchange['response']['id']}{release}"}
        labels = {"id": f"{release}-{one.exchange['id']}", "release": release * labelled, "response": response}
        exchanges.append(one.exchange | labels)
    store(project, exchanges)


def check(reference, scenario, seed, *, labelled):
    from ingest import queries
    from ingest.projects import create_project

    def later(markers, *, repaired):
        return billed(reference, scenario, [seed + 1000, seed + 2000], 4, markers, repaired=repaired)

    def usd(bills):
        return sum(one.usd for one in bills)

    first = billed(reference, scenario, [seed], 0, scenario.markers, repaired=False)
    faulty = later(scenario.markers, repaired=False)
    placements = reference[1].PLACEMENTS if scenario.markers else [None]
    repaired = min((later(markers, repaired=True) for markers in placements), key=usd)
    mended, unmended = create_project("mended"), create_project("unmended")
    for project in (mended, unmended):
        send(project, first, "1", labelled=labelled)
    found, with_no_traffic = list(mended.findings.values_list("pk", flat=True)), mended.fixes.count()
    send(mended, repaired, "2", labelled=labelled)
    send(unmended, faulty, "2", labelled=labelled)

    left = list(mended.findings.filter(pk__in=found).exclude(status="fixed").values_list("cause", flat=True))
    false = with_no_traffic + unmended.fixes.count()
    figures, right = queries.totals(queries.Scope(mended.pk)), usd(faulty) - usd(repaired)
    error, to_do = figures.realised_usd / right - 1, queries.plan_of(queries.Scope(mended.pk)).saving_usd
    is_right = bool(found) and not left and not false and abs(error) <= TOLERANCE
    print(
        f"{'ok   ' if is_right else 'WRONG'} {scenario.name:34} seed {seed}"
        f"  fixed {len(found) - len(left)}/{len(found)}  falsely {false}"
        f"  right ${right:6.2f}  realised ${figures.realised_usd:6.2f} ({error:+.1%})"
        f"  promised ${figures.promised_usd:6.2f}  left to do ${to_do:.2f}",
        *left,
        flush=True,
    )
    return is_right


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help="only these workloads")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--unlabelled", action="store_true", help="send no release labels")
    args = parser.parse_args()
    sys.dont_write_bytecode = True
    sys.path.append(str(args.folder))
    reference = import_module("scenarios"), import_module("provider")
    with tempfile.TemporaryDirectory() as data:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="dashboard.settings", PREFIXWATCH_DATA_DIR=data, DATABASE_URL="", REDIS_URL=""
        )
        django.setup()
        import time_machine
        from django.core.management import call_command

        call_command("migrate", verbosity=0)
        chosen = [one for one in reference[0].SCENARIOS if one.causes and one.name in (args.names or [one.name])]
        with time_machine.travel(reference[1].START + timedelta(days=14)):
            outcomes = [
                check(reference, one, seed, labelled=not args.unlabelled) for seed in args.seeds for one in chosen
            ]
    print(f"{sum(outcomes)} of {len(outcomes)} right")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
