"""How often the replay predicts a real call's read within 5%: python -m benchmarks.fidelity FOLDER [-v]

Each .jsonl file is one recording. Only calls whose prefix was written within their recording count: those for which
the replay predicts a read, and any other that read something in a recording that began cold.
"""

import sys
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

from prefixwatch.engine import analyse, replay_calls
from prefixwatch.engine.replay.books import Book
from prefixwatch.schema.exchange import parse_exchange
from prefixwatch.schema.identity import distinct
from prefixwatch.wire import Fingerprinter
from prefixwatch.wire.intake import Intake

TOLERANCE = 0.05


def bills_in(path: Path) -> list:
    intake = Intake(Fingerprinter(), datetime.now(UTC))
    calls = [call for line in path.read_bytes().splitlines() for call in intake.add(parse_exchange(line))]
    with mock.patch.object(Book, "add") as add:
        list(replay_calls((one.judged, one.result) for one in analyse(distinct(calls + intake.finish()))))
    return [call.args for call in add.call_args_list]


def main(folder: Path, *, verbose: bool) -> None:
    tally = defaultdict(list)
    for path in sorted(folder.rglob("*.jsonl")):
        seen = bills_in(path)
        began_cold = not any(bill.read for _, bill in seen[:1])
        for result, bill in seen[1:]:
            if not (bill.predicted or (bill.read and began_cold)):
                continue
            is_close = abs(bill.predicted - bill.read) <= TOLERANCE * max(bill.predicted, bill.read)
            tally[result.provider].append(is_close)
            if verbose and not is_close:
                print(
                    f"{path.stem[-70:]} {result.model} {result.verdict}: {bill.predicted}, not {bill.read}",
                    result.tokens,
                )
    for provider, outcomes in sorted(tally.items()):
        print(f"| {provider} | {sum(outcomes)} of {len(outcomes)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), verbose="-v" in sys.argv)
