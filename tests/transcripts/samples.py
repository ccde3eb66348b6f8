"""Made-up transcripts in Claude Code's format, and what it takes to compare their calls with those that were sent."""

import copy
import gzip
import hashlib
import json
import re
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from prefixwatch.cli.arguments import parse_arguments
from prefixwatch.cli.reader import Reader
from prefixwatch.wire import Fingerprinter
from tests.support.provider import QuietHandler, serving
from tests.transcripts.scripted import text

SESSION = "0b1c2d3e-0000-4000-8000-123456789abc"
MODEL = "claude-sonnet-4-6"
TOOLS = [{"name": "look", "description": "Looks.", "input_schema": {"type": "object", "properties": {}}}]


def compact(value, **options):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, **options).encode(errors="backslashreplace")


def digest(value):
    return hashlib.sha256(compact(value, sort_keys=True)).hexdigest()


class Session:
    """`lines` is the transcript, and `sent` holds the exchanges as a provider would have seen them."""

    def __init__(
        self, name=SESSION, *, agent="", version="2.1.358", provider="anthropic", entrypoint="cli", start=None
    ):
        self.system, self.model = "Be brief.", MODEL
        self.lines, self.sent, self.messages = [], [], []
        self._common = {"sessionId": name, "version": version} | ({"agentId": f"a{agent}"} if agent else {})
        self._name, self._agent, self._entrypoint = name + agent, agent, entrypoint
        self._time = start or datetime(2026, 6, 1, tzinfo=UTC)
        self._base, self._hashes, self._shapes = None, [], set()
        if provider and not agent:
            self.lines.append({"type": "api-request-route", "provider": provider, "sessionId": name})

    def write(self, kind, **fields):
        self._time += timedelta(milliseconds=1)
        self.lines.append({"type": kind, **fields, "timestamp": self._time.isoformat(), **self._common})

    def user(self, *contents):
        """A line for each content, which are sent as one message."""
        for content in contents:
            self.write("user", message={"role": "user", "content": content}, entrypoint=self._entrypoint)
        blocks = [block for one in contents for block in ([text(one)] if isinstance(one, str) else one)]
        self.messages.append({"role": "user", "content": blocks})
        return self

    def blob(self, role, words):
        self.messages.append({"role": role, "content": [text(words)]})
        self.write("api-request-blob", hash=digest(self.messages[-1]), message={"role": role, "content": words})
        return self

    def request(self):
        shape = {"system": [text(self.system)], "tools": TOOLS}
        if digest(shape) not in self._shapes:
            self._shapes.add(digest(shape))
            self.write("api-request-shape", shapeHash=digest(shape), shape=shape)
        params = {"model": self.model, "betas": ["one"], "max_tokens": 100}
        body = copy.deepcopy(params | shape | {"messages": self.messages})
        mark = {"type": "ephemeral"}
        body["system"][0]["cache_control"] = body["messages"][-1]["content"][-1]["cache_control"] = mark
        paths = ["system", 0], ["messages", len(self.messages) - 1, "content", len(self.messages[-1]["content"]) - 1]
        hashes = list(map(digest, self.messages))
        keep = next((n for n in range(len(hashes), 0, -1) if hashes[:n] == self._hashes[:n]), 0)
        call_id = f"{self._name}-{len(self.sent) + 1}"
        self.write(
            "api-request",
            id=call_id,
            shapeHash=digest(shape),
            params=params,
            **({"base": self._base} if keep else {}),
            keep=keep,
            tail=hashes[keep:],
            cacheControl=[{"path": path, "value": mark} for path in paths],
            requestDigest=digest(body),
        )
        self._base, self._hashes = call_id, hashes
        self.sent.append({"url": "https://api.anthropic.com/v1/messages", "request": body, "status": 0})
        return self

    def reply(self, *blocks, stop_reason="end_turn"):
        blocks = blocks or [text(f"This is the answer to {self._base}.")]
        read = 5000 * (len(self.sent) > 1)
        usage = {"input_tokens": 3, "cache_read_input_tokens": read, "cache_creation_input_tokens": 5100 - read}
        usage["output_tokens"] = 40
        message = {"id": f"msg_{self._base}", "model": self.model, "stop_reason": stop_reason, "usage": usage}
        unsplit = {"cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": 0}}
        unsplit["output_tokens_details"] = {"thinking_tokens": 0}
        for block in blocks:
            line = message | {"role": "assistant", "content": [block], "usage": usage | unsplit}
            named = {"attributionAgent": self._agent} if self._agent else {}
            self.write("assistant", message=line, requestRef=self._base, requestId=f"req_{self._base}", **named)
        self.messages.append({"role": "assistant", "content": list(blocks)})
        self.sent[-1] |= {"status": 200, "response": message | {"content": blocks}, "request_id": f"req_{self._base}"}
        return self

    def compaction(self, request_id):
        for half in (
            {"sent": {"model": self.model}},
            {"came": {"requestId": request_id, "usage": {"input_tokens": 9}}},
        ):
            self.write("attachment", attachment={"type": "model_call", "source": "compact", **half})
        return self

    def turns(self, number):
        for _ in range(number):
            self.user(f"Question {len(self.sent) + 1}").request().reply()
        return self

    def of_type(self, kind):
        return [line for line in self.lines if line["type"] == kind]

    def __bytes__(self):
        return b"".join(compact(line) + b"\n" for line in self.lines)


def calls_in_transcript_of(ask, path):
    """Two turns and a compaction, with the ids that Claude Code would keep of the HTTP replies that `ask` gets."""
    session = Session().turns(2)
    for line in session.of_type("assistant"):
        reply = ask()
        line["requestId"] = reply.headers.get("request-id")
        line["message"]["id"] = re.search(r'"id": ?"(.+?)"', reply.text)[1]
    path.write_bytes(bytes(session.compaction(ask().headers.get("request-id"))))
    return list(Reader(parse_arguments(["check", str(path)]), Fingerprinter()).calls("Reading"))


def fingerprints(path):
    """The calls in time order, without what only a transcript knows, or what Claude Code fills in for itself."""
    reader = Reader(parse_arguments(["check", str(path)]), Fingerprinter())
    calls = sorted(reader.calls("Reading"), key=lambda call: call.micros)
    assert not reader.unreadable
    blank = {"id": "", "micros": 0, "timed": False, "agent": "", "release": "", "conversation": "", "framework": ""}
    return [replace(call, **blank, reply=replace(call.reply, tier="", speed="")) for call in calls]


class _Recorder(QuietHandler):
    def do_POST(self):  # noqa: N802 - the name that http.server calls
        body = self.read_body()
        self.server.seen.append(str(self.headers).encode() + gzip.decompress(body))
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Encoding", "Content-Type")}
        self.answer(*self.server.behind.request(self.path, body=body, headers=headers))


def recording_relay(server):
    """It stands in front of a server, and keeps in `seen` all that is sent to it."""
    return serving(_Recorder, behind=server, seen=[])
