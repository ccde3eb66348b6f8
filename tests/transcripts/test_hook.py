import io
import json
import os
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from prefixwatch.cli import send
from prefixwatch.cli.claude_code import flush
from tests.cli.test_send import endpoint  # noqa: F401 - a fixture
from tests.support.docs import examples
from tests.support.services import wait_until
from tests.transcripts.samples import SESSION, Session, recording_relay
from tests.transcripts.scripted import text

TRANSCRIPT = f"{SESSION}.jsonl"


@pytest.fixture
def project(request):
    return request.getfixturevalue("endpoint")


@pytest.fixture
def hook(cli, project, monkeypatch):
    """Runs the hook, and then in this process what it would start. Gives what each printed."""
    started = []
    monkeypatch.setattr(subprocess, "Popen", lambda command, **_: started.append(command[-2:]))
    for module in (send, flush):
        monkeypatch.setattr(module, "sleep", lambda _: None)

    def run(event="Stop", transcript=TRANSCRIPT):
        given = json.dumps({"hook_event_name": event, "transcript_path": transcript, "last": "\ud83d"})
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(given.encode())))
        done = cli("claude-code", "hook", "--dsn", project.dsn)
        assert (done.status, done.err) == (0, "")
        return done.out, started and cli(*started.pop(), "--dsn", project.dsn)

    return run


def numbers(project):
    return [[call_id.rpartition(SESSION)[2] for call_id in batch] for batch in project.taken]


def test_it_sends_each_call_once_and_only_when_it_is_whole(hook, save, project):
    session = Session(start=datetime.now(UTC) - timedelta(seconds=9)).turns(2)
    save(bytes(session.user("More").request()), TRANSCRIPT)
    assert hook()[0] == hook()[0] == ""
    save(bytes(session.reply()), TRANSCRIPT)
    save(bytes(Session(agent="Plan").turns(1)), f"{SESSION}/subagents/agent-a1.jsonl")
    hook()
    save(bytes(session.user("Interrupted").request()), TRANSCRIPT)
    hook()
    assert numbers(project) == [["-1", "-2"], ["-3", "Plan-1"]]
    hook("SessionEnd")
    assert numbers(project)[2:] == [["-4"]]
    assert hook("SessionStart") == ("", [])


def test_calls_that_went_through_the_proxy_are_never_sent_again(hook, save, project, monkeypatch):
    session = Session().turns(2)
    save(bytes(session), TRANSCRIPT)
    monkeypatch.setenv("PREFIXWATCH_PROXY", "http://127.0.0.1:1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:1/anthropic")
    hook("SessionEnd")
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    save(bytes(session.turns(1)), TRANSCRIPT)
    hook()
    assert numbers(project) == [["-3"]]


def test_what_a_server_did_not_take_is_sent_by_a_later_session(hook, save, project):
    save(bytes(Session().turns(2)), TRANSCRIPT)
    project.answers += [(503, {}, {})] * 3
    assert hook("SessionEnd")[1].status == 1
    shown, flushed = hook("SessionStart", "another.jsonl")
    assert json.loads(shown)["systemMessage"].startswith("Prefixwatch: calls are waiting to be sent")
    assert (flushed.status, numbers(project)) == (0, [["-1", "-2"]])
    assert hook("SessionStart") == ("", [])


def test_the_next_session_is_told_of_a_version_that_cannot_be_read(hook, save):
    save(bytes(Session(version="3.0.0").turns(1)).replace(b'"api-request"', b'"request-v2"'), TRANSCRIPT)
    hook()
    assert "Claude Code 3.0.0 is unknown" in hook("SessionStart")[0]
    assert hook("SessionStart")[0] == ""


def test_a_session_that_is_not_saved_is_no_problem(hook):
    assert hook()[1].status == 0
    assert hook("SessionStart") == ("", [])


def printed_command(cli, *flags):
    settings = json.loads(cli("claude-code", "settings", *flags).out)
    return settings["hooks"]["Stop"][0]["hooks"][0]["command"]


def run_as_claude_code_does(command, given):
    return subprocess.run(command, shell=True, input=given, capture_output=True, text=True)


def test_a_hook_that_fails_never_gives_the_status_that_makes_the_model_go_on(cli, project):
    done = run_as_claude_code_does(printed_command(cli, "--dsn", project.dsn), "{}")
    assert (done.returncode, done.stdout) == (1, "")
    assert "not the event that Claude Code gives a hook" in done.stderr


def test_the_printed_command_lands_results_and_no_text(cli, save, server):
    marker = "MARKER-7f3a9c"
    session = Session()
    session.system = f"Keep {marker}."
    session.user(f"Say {marker}").request().reply(text(f"{marker}, as you asked me to say")).turns(1)
    save(bytes(session), TRANSCRIPT)
    save(b"raise SystemExit('the project is not to be imported')", "prefixwatch/__init__.py")
    served = server.create_project("from-the-claude-code-hook")
    labels = ("--environment", "Ann's laptop", "--tag", "team=search & ads")
    with recording_relay(server) as relay:
        dsn = served.dsn.replace(str(server.port), str(relay.server_port))
        command = printed_command(cli, "--dsn", dsn, *labels)
        done = run_as_claude_code_does(command, json.dumps({"hook_event_name": "Stop", "transcript_path": TRANSCRIPT}))
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
        state = Path(os.environ["XDG_STATE_HOME"])
        wait_until(lambda: not list(state.rglob("*.job")), "the sender")
    assert served.results() == cli("check", "--json", TRANSCRIPT, *labels).results
    assert [result["tags"] for result in served.results()] == [{"team": "search & ads"}] * 2
    kept = b"".join(path.read_bytes() for path in state.rglob("*") if path.is_file())
    for data in (b"".join(relay.seen), server.stored_bytes() + json.dumps(served.results()).encode(), kept):
        assert SESSION.encode() in data
        assert marker.encode() not in data


def test_the_pages_commands_run(cli, save, project, tmp_path):
    save(bytes(Session().turns(2)), f"projects/one/{TRANSCRIPT}")
    for line in "".join(examples("docs/claude-code.md", "sh")).splitlines():
        words = line.partition("#")[0].replace('"$DSN"', project.dsn).replace("~/.claude/", "").split()
        assert cli(*words[1:]).status == 0, line
