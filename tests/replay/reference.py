"""Made-up workloads, and a cache that bills them from their text as the providers' documentation describes.

It shares no code with the replay. Claude Sonnet 4.6 per million tokens: 3 plain, 0.30 read, 3.75 or 6 written.
GPT-5.4: 2.50 plain, 0.25 read.
"""

import json
import random
import re
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cache
from itertools import accumulate

from prefixwatch.engine import analyse, make_plan, replay_calls
from prefixwatch.results import plan_as_shown
from tests.support.traffic import START, fingerprints

SHORT, LONG = 300, 3600
_WORDS = ["".join(random.Random(n).choices("abcdefghiklmnoprstuvw", k=3 + n % 6)) for n in range(900)]


@cache
def prose(name, size):
    pick, text = random.Random(name), ""
    while len(text) < size:
        text += " ".join(pick.choices(_WORDS, k=pick.randint(5, 14))) + pick.choice([". ", ".\n"])
    return text[:size]


@dataclass(frozen=True)
class Workload:
    """An agent. `faults` holds the causes of what it does wrong."""

    seed: int = 0
    api: str = "anthropic"
    conversations: int = 30
    turns: int = 1
    apart: float = 20
    pause: float = 20
    burst: int = 1
    question: int = 800
    system: int = 8000
    profile: int = 300
    regulars: int = 1
    by_regulars: float = 0
    """The share of conversations that the regular customers hold, in turn. Each other has a profile of its own."""
    marks_profile: bool = False
    """Whether the shared breakpoint stands after the profile, and not before it."""
    tools: int = 0
    tool_bytes: float = 2
    """Of a tool's description, in each of Claude's tokens."""
    has_note: bool = False
    """Whether the last message of each request is a passing note, which joins the question before it."""
    shared: int | None = SHORT
    end: int | None = None
    trims_every: int = 1
    faults: frozenset = field(default_factory=frozenset)
    agent: str = ""

    def after(self, plan):
        """With the plan's steps carried out."""
        advised, causes = plan.agents[0].advised, {step.cause for step in plan.steps}
        causes |= {"system.volatile"} if "varying_first" in causes else set()  # the clock is text that varies
        trims_every = 3 if "history.trimmed" in causes else self.trims_every  # once two stored turns have become five
        mended = replace(self, faults=self.faults - (causes - {"history.trimmed"}), trims_every=trims_every)
        if self.api != "anthropic":
            return mended
        marks_profile, fixes = self.marks_profile, " ".join(step.fix for step in plan.steps)
        if "also in only some" in fixes:
            marks_profile = True
        elif named := re.search(r"at the end of `system\[(\d)\]`", fixes):
            marks_profile = named[1] == "1"
        return replace(mended, shared=advised.shared, end=advised.end, marks_profile=marks_profile)

    def requests(self):
        """Each call's time, conversation, tools, fixed system text, further system text, messages and reply."""
        pick = random.Random(self.seed)
        for number in range(self.conversations):
            name, follows = f"{self.agent}{self.seed}-{number}", number % self.burst
            time = number // self.burst * self.apart + follows * 0.05
            time += 4 * bool(follows and "concurrent" not in self.faults)
            visits = int((number + 1) * self.by_regulars)
            customer = f"{self.seed} {visits % self.regulars}" if visits > int(number * self.by_regulars) else name
            messages = []
            for turn in range(self.turns):
                messages = [*messages, prose(f"question {name} {turn}", self.question)]
                tools = [prose(f"tool {n}", 400) for n in range(self.tools)]
                shuffled = pick.sample(tools, len(tools))
                fixed, profile = prose(f"system {self.seed}", self.system), prose(f"profile {customer}", self.profile)
                if "varying_first" in self.faults:
                    fixed, profile = f"{profile}\n{fixed}", ""
                if "system.volatile" in self.faults:
                    fixed = f"The time is {time:.2f}.\n{fixed}"
                reply = prose(f"reply {name} {turn}", 200)
                dropped = 2 * (max(0, turn - 2) // self.trims_every * self.trims_every)
                sent = messages[dropped:] if "history.trimmed" in self.faults else messages
                yield time, name, shuffled if "tools.reordered" in self.faults else tools, fixed, profile, sent, reply
                messages, time = [*messages, reply], time + self.pause * pick.uniform(0.6, 1.4)


def send(*workloads):
    """The exchanges, and their bill."""
    calls = sorted(((call, one) for one in workloads for call in one.requests()), key=lambda pair: pair[0][0])
    entries, exchanges, usd = {}, [], 0
    for (time, name, *prompt, reply), workload in calls:
        url, request, response, cost = _PROVIDERS[workload.api](entries, workload, time, *prompt, reply)
        sent = (START + timedelta(seconds=time)).isoformat()
        labels = {"conversation": name, "agent": workload.agent, "id": f"call-{len(exchanges)}"}
        exchanges.append({"time": sent, "url": url, "request": request, "status": 200, "response": response} | labels)
        usd += cost / 1e6
    return exchanges, usd


def plan_of(exchanges, catalog=None, excluded=()):
    judged = ((one.judged, one.result) for one in analyse(fingerprints(exchanges), catalog))
    return plan_as_shown(make_plan(replay_calls(judged), excluded))


def _use(entries, prefix, time, ttl):
    """Leaves the prefix cached, and says whether it could be read."""
    written, used, kept = entries.get(prefix, (0, -1e9, 0))
    is_there = time - used <= kept
    entries[prefix] = (written, time, kept) if is_there else (time, time, ttl)
    return is_there and time - written >= 1.5


def _claude(entries, workload, time, tools, fixed, profile, messages, reply):
    texts = [*tools, fixed, *filter(None, [profile]), *messages]
    tokens = [0, *accumulate(int(len(text) / (workload.tool_bytes if text in tools else 4)) for text in texts)]
    asked = {len(tools) + 1 + workload.marks_profile: workload.shared, len(texts) - workload.has_note: workload.end}
    marks = {at: ttl for at, ttl in asked.items() if ttl and tokens[at] >= 1024}
    read = 0
    for mark, ttl in sorted(marks.items(), reverse=True):
        for at in range(mark - 1, max(0, mark - 20), -1):
            _, used, kept = entries.get(prefix := tuple(texts[:at]), (0, -1e9, 0))
            if not read and time - used <= kept and _use(entries, prefix, time, kept):
                read = tokens[at]
        read = max(read, tokens[mark] * _use(entries, tuple(texts[:mark]), time, ttl))
    long = max([read, *(tokens[at] for at, ttl in marks.items() if ttl == LONG)]) - read
    short = max([read, *(tokens[at] for at in marks)]) - read - long
    plain = tokens[-1] - read - long - short

    blocks = [{"type": "text", "text": text} for text in texts]
    blocks[: len(tools)] = [{"name": text.split()[0] + text.split()[1], "description": text} for text in tools]
    for at, ttl in asked.items():
        blocks[at - 1] |= (
            {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if ttl == LONG else {})} if ttl else {}
        )
    opening = len(texts) - len(messages)
    turns = [{"role": ("user", "assistant")[n % 2], "content": [block]} for n, block in enumerate(blocks[opening:])]
    if workload.has_note:
        turns[-2:] = [{"role": "user", "content": blocks[-2:]}]
    request = {"model": "claude-sonnet-4-6", "tools": blocks[: len(tools)], "system": blocks[len(tools) : opening]}
    usage = {"input_tokens": plain, "cache_read_input_tokens": read, "cache_creation_input_tokens": long + short}
    usage["cache_creation"] = {"ephemeral_1h_input_tokens": long}
    response = {"content": [{"type": "text", "text": reply}], "usage": usage}
    cost = 3 * plain + 0.3 * read + 3.75 * short + 6 * long
    return "https://api.anthropic.com/v1/messages", request | {"messages": turns}, response, cost


def _gpt(entries, workload, time, tools, fixed, profile, messages, reply):
    functions = [{"name": text.split()[0] + text.split()[1], "description": text} for text in tools]
    text = "".join([*map(json.dumps, functions), fixed, profile, *messages])
    hits = [_use(entries, hash(text[:end]), time, 1800) for end in range(512, len(text) + 1, 512)]
    total, read = len(text) // 4, 128 * [*hits, False].index(False)
    read *= read >= 1024
    turns = [{"role": ("user", "assistant")[n % 2], "content": words} for n, words in enumerate(messages)]
    if workload.has_note:
        turns[-2:] = [{"role": "user", "content": [{"type": "text", "text": words} for words in messages[-2:]]}]
    request = {"model": "gpt-5.4", "messages": [{"role": "system", "content": fixed + profile}, *turns]}
    request["tools"] = [{"type": "function", "function": function} for function in functions]
    usage = {"prompt_tokens": total, "prompt_tokens_details": {"cached_tokens": read}}
    response = {"choices": [{"message": {"content": reply}}], "usage": usage}
    return "https://api.openai.com/v1/chat/completions", request, response, 2.5 * (total - read) + 0.25 * read


_PROVIDERS = {"anthropic": _claude, "openai-chat": _gpt}
