"""CPU a call for each shape of traffic, on every way into the embedded server and out of it.

    python -m benchmarks.interfaces GENERATOR [SHAPE...]

The server's figures are of all its processes, until every call is analysed and replayed. Start-up is taken off `send`.
The hooks' are from hooks.py.
"""

import argparse
import json
import resource
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import workload
from benchmarks.storage import Storage
from tests.support.server import ServedProject, Server
from tests.support.services import cpu_seconds

_COUNTS = {"long": 600, "shuffle": 300, "images": 100}
_USUAL_COUNT, _LINES_A_POST = 5000, 100
_SHAPES = ("rag", "clock", "chat", "window", "shuffle", "sse-chat", "long", "images", "chain", "unique-tool")


def server_cpu(server: Server, work: Callable[[], object]) -> float:
    before = cpu_seconds(server.process)
    work()
    return cpu_seconds(server.process) - before


def send(project: ServedProject, path: Path) -> float:
    """The command's own CPU."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "prefixwatch", "send", "--dsn", project.dsn, str(path)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def post(project: ServedProject, lines: list[bytes]) -> None:
    for start in range(0, len(lines), _LINES_A_POST):
        body = b"".join(lines[start : start + _LINES_A_POST])
        assert (answer := project.server.request("/api/v1/exchanges", project.key, body))[0] == 202, answer


def read(project: ServedProject, path: str) -> bytes:
    status, body = project.server.request(f"/api/v1/{path}", project.read_token)
    assert status == 200, body
    return body


def settle(project: ServedProject) -> None:
    Storage(project.server.data_dir, None).finish_replay()


def hooks(path: Path) -> float:
    command = [sys.executable, str(Path(__file__).with_name("hooks.py")), str(path), "--runs", "1"]
    figures = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    return figures["added in all, microseconds a call"] * figures["calls"] / 1e6


def measure(server: Server, path: Path, start_up: float) -> list[float]:
    """Seconds for all the file's calls, in the order of the table's columns."""
    lines = path.read_bytes().splitlines(keepends=True)
    floor, sending = workload.floor(lines), []
    sent, posted = (server.create_project(f"{path.stem} {way}") for way in ("sent", "posted"))
    batches = server_cpu(server, lambda: (sending.append(send(sent, path)), settle(sent)))
    exchanges = server_cpu(server, lambda: (post(posted, lines), settle(posted)))
    assert all(json.loads(read(one, "plan?period=all"))["calls"] == len(lines) for one in (sent, posted))
    reads = [
        server_cpu(server, partial(read, sent, one)) for one in ("export/requests.jsonl", "report.xlsx?period=all")
    ]
    return [floor, hooks(path), sending[0] - start_up, batches, exchanges, *reads]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("generator", type=shlex.split, help="a command that takes SHAPE COUNT and prints exchanges")
    parser.add_argument("shapes", nargs="*", default=_SHAPES)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder, "data")) as server:

        def generate(shape: str, count: int) -> tuple[Path, int]:
            lines = subprocess.run([*options.generator, shape, str(count)], check=True, capture_output=True).stdout
            (path := Path(folder, f"{shape}-{count}.jsonl")).write_bytes(lines)
            return path, lines.count(b"\n")

        one_call, _ = generate("rag", 1)
        measure(server, one_call, 0)  # warms the server's imports
        start_up = send(server.create_project("start-up"), one_call)
        print("| Shape | Calls | Floor, µs | Hooks | `send` | Batches | Raw exchanges | Export | Report, ms |")
        for shape in options.shapes:
            path, calls = generate(shape, _COUNTS.get(shape, _USUAL_COUNT))
            *each_call, report = measure(server, path, start_up)
            cells = " | ".join(f"{seconds / calls * 1e6:,.0f}" for seconds in each_call)
            print(f"| `{shape}` | {calls:,} | {cells} | {report * 1000:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
