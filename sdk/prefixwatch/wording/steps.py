"""A plan's steps as sentences and a few lines of code, in terms of the user's own blocks and API."""

import re
from math import isclose

from msgspec.structs import replace

from prefixwatch.schema.causes import CAUSES, POLICY_CAUSES, STEPS, TEXT_CAUSES, TITLES
from prefixwatch.schema.ledger import Sketch
from prefixwatch.schema.plan import AgentPlan, Breakpoints, Plan, Step
from prefixwatch.wording.advice import fix_for_change
from prefixwatch.wording.amounts import percent
from prefixwatch.wording.frameworks import with_setting

_DEFAULT_TTLS = (300, 1800)
_NO_ODDS, _NEARLY_ALL = 0.005, 0.95
_DRIFT_FIXES = {
    "tools": "Conversations send the same tools in different forms. Build the list once, in one order, with no "
    "changing values in it.",
    "system": "A date, time, number or id differs in the system prompt. Move it into the newest user message.",
}
_HISTORY_UNMARKED = (
    "The history is paid for again on every turn, as no breakpoint ends it. Keep the cache breakpoint that you have, "
    "and add one {place}, with a TTL of {ttl}."
)
_SORT_PASSAGES = (
    "Calls draw passages or examples from one pool, and the same ones stand in different places. Send the fixed text "
    "first, then the passages in one order with the most used first, and last whatever else varies."
)
_PARTLY_SHARED = "all text that recurs, also in only some conversations"
_PLAIN_ID = re.compile(r"[\w.:/-]{1,64}", re.ASCII)
_PASSING_NOTE = " Text that every turn replaces is a passing note: leave it out of the history that you store{}."
_CLEAR_SELDOM = " Send one only on a change. If they pile up, clear them all at once when they have doubled the prompt."
_CODE = {
    "tools.reordered": "tools = prefixwatch.order_tools(previous_tools, tools)",
    "concurrent": "first = start(rows[0])\nawait first.first_token()\nrest = [start(row) for row in rows[1:]]",
    "cache_key_missing": 'prompt_cache_key=f"support-{zlib.crc32(conversation_id.encode()) % 16}"',
    "cache_key_overloaded": 'prompt_cache_key=f"support-{zlib.crc32(conversation_id.encode()) % 16}"',
    "cache_key_unique": 'prompt_cache_key="support"',
    "back_end_changed": '"provider": {"order": [first_reply["provider"]], "allow_fallbacks": True}',
    "history.trimmed": "if len(turns) > 2 * KEEP or has_expired:  # not as soon as it passes KEEP\n"
    "    turns = turns[-KEEP:]",
    "history_rewritten": '"clear_at_least": {"type": "input_tokens", "value": 20000}',
    "thinking_dropped": '"chat_template_kwargs": {"preserve_thinking": True}',
}


def with_words(plan: Plan) -> Plan:
    """The plan with each step's `title`, `fix` and `code` written out."""
    return replace(plan, steps=tuple(_worded(step, plan) for step in plan.steps))


def agent_of(step: Step, plan: Plan) -> AgentPlan:
    place = step.environment, step.agent, step.provider
    return next(one for one in plan.agents if (one.environment, one.agent, one.provider) == place)


def ttl_name(seconds: int) -> str:
    return f"{seconds // 3600}h" if seconds >= 3600 else f"{seconds // 60}m"


def policy_name(breakpoints: Breakpoints, *, needs_breakpoints: bool = True) -> str:
    if not needs_breakpoints:
        return f"Kept for {ttl_name(breakpoints.end or 0)}"
    places = (("after the shared text", breakpoints.shared), ("at the end", breakpoints.end))
    return " and ".join(f"{ttl_name(ttl)} {place}" for place, ttl in places if ttl) or "No breakpoints"


def fidelity_sentence(plan: Plan) -> str:
    if plan.fidelity is None:
        return "No call has both a price and its cache usage, so nothing could be replayed."
    match = f"With nothing changed, the replay matches what providers reported for {percent(plan.fidelity)} of tokens"
    if plan.fidelity >= 0.95:
        return f"{match}, so these amounts should be close."
    return f"{match}. Providers' own misses, or traffic that is not here, explain the rest: take the amounts as rough."


def _worded(step: Step, plan: Plan) -> Step:
    cause, change, agent = step.cause, step.example and step.example.change, agent_of(step, plan)
    moved = [one.cause for one in plan.steps if one.cause in TEXT_CAUSES and agent_of(one, plan) is agent]
    place = _place_once_moved(agent, moved) if moved else _shared_place(agent)
    pool = agent.sketch and agent.sketch.pool
    if depth := (pool.repaired_depth if moved else pool.depth) if pool else 0:
        drawn = f"{depth} passages or examples" if depth > 1 else "passage or example"
        place = f"after the first {drawn} that not all calls have"
    if sorts := cause == "varying_first" and bool(pool and pool.sorts):
        fix = _SORT_PASSAGES
    elif change:
        fix = fix_for_change(change, agent.api, has_allowed_tools=agent.family == "openai")
    elif cause in CAUSES:
        fix = _DRIFT_FIXES.get(CAUSES[cause].part, "Keep it the same in every call.")
    elif _lacks_only_the_last(step, agent):
        fix = _HISTORY_UNMARKED.format(place=_last_place(agent), ttl=ttl_name(agent.advised.end or 0))
    else:
        fix = STEPS[cause].fix.format(policy=_policy(agent, place), **_places(agent.sketch))
    if cause == "system.edited":
        ahead = ", and keep the last cache breakpoint ahead of it" * agent.needs_breakpoints
        fix += _PASSING_NOTE.format(ahead) if agent.has_passing_notes else _CLEAR_SELDOM
    moves_text = cause in TEXT_CAUSES
    if moves_text and agent.needs_breakpoints and agent.advised.shared:
        fix += f" The saving counts on a cache breakpoint {place}."
    code = _CODE.get(cause, "")
    if _lacks_only_the_last(step, agent):
        code = _code(agent, shows_opening=False)
    elif cause in POLICY_CAUSES or moves_text:
        shows_opening = bool(agent.advised.shared) or moves_text
        code = _code(agent, shows_opening=shows_opening) if agent.needs_breakpoints else _automatic_code(cause)
        code = _with_passages(code, depth * agent.needs_breakpoints, sorts=sorts)
    if agent.needs_breakpoints or cause not in POLICY_CAUSES:
        fix = with_setting(fix, agent.framework, cause)
    return replace(step, title=TITLES[cause], fix=fix, code=code)


def _lacks_only_the_last(step: Step, agent: AgentPlan) -> bool:
    """Whether the breakpoint after the shared text is right as it is: the place that was priced makes no odds."""
    sent, advised = agent.sent, agent.advised
    if step.cause != "misplaced_breakpoint" or sent.end or not advised.end or sent.shared != advised.shared:
        return False
    bills = [usd for one in agent.what_if if one.breakpoints == sent for usd in (one.usd, one.repaired_usd)]
    return bool(bills) and all(isclose(usd, agent.as_sent_usd, rel_tol=_NO_ODDS) for usd in bills)


def _places(sketch: Sketch | None) -> dict[str, str]:
    segments = sketch.segments if sketch else ()
    last = max((place for place, one in enumerate(segments) if one.kind == "shared"), default=0)
    varying = [one for one in segments[:last] if one.kind == "varying"]
    if not varying:
        return {"varying": "Stretches that vary", "fixed": "text that recurs"}
    behind = [one for one in segments[segments.index(varying[0]) :] if one.kind == "shared"]
    where = "at the start of" if varying[0].start == 0 else f"from byte {varying[0].start:,} of"
    largest = max(behind, key=lambda one: one.tokens)
    within = f"in `{largest.path}`"
    if largest.path == varying[0].path:
        within = "later in that block" if largest.place == varying[0].place else "in a later block of it"
    return {
        "varying": f"About {sum(one.tokens for one in varying):,} tokens that vary, {where} `{varying[0].path}`,",
        "fixed": f"{sum(one.tokens for one in behind):,} tokens that recur {within}",
    }


def _policy(agent: AgentPlan, shared_place: str) -> str:
    shared, end = agent.advised.shared, agent.advised.end
    if not agent.needs_breakpoints:
        return 'Set `prompt_cache_retention` to "24h", unless you must keep to zero data retention.'
    places = (shared_place, shared), (_last_place(agent), end)
    wanted = [f"{where}, with a TTL of {ttl_name(ttl)}" for where, ttl in places if ttl]
    mode = ' Use `"mode": "explicit"`, or the end is written anyway.' * (agent.family == "openai" and not end)
    if not wanted:
        return f"Send no cache breakpoint.{mode}"
    return f"Put one cache breakpoint {', and one '.join(wanted)}{'' if end else ', and none after it'}.{mode}"


def _shared_place(agent: AgentPlan) -> str:
    """A block or a byte is named as the rule only if it is right for nearly every call."""
    if not ((sketch := agent.sketch) and sketch.shared_path):
        return "after the text that all calls share"
    block = _block(sketch, sketch.shared_path, sketch.shared_place)
    in_place, in_block, anywhere = sketch.openings
    if in_place >= _NEARLY_ALL * anywhere and sketch.shared_offset:
        return f"after the first {sketch.shared_offset:,} bytes of {block}, as a block of their own"
    if in_place >= _NEARLY_ALL * anywhere:
        return f"at the end of {block}"
    if in_block >= _NEARLY_ALL * anywhere:
        return f"after {_shared_text(agent)}, as a block of its own within {block}"
    if agent.is_deep:
        return f"after {_shared_text(agent)}"
    return f"after each kind of prompt's own fixed text, which ends in {block} in only some of them"


def _place_once_moved(agent: AgentPlan, causes: list[str]) -> str:
    """The shared breakpoint's, once the plan has moved some text."""
    sketch = agent.sketch
    if sketch and not sketch.fixed_end and "varying_first" not in causes:  # other text that varies stays ahead
        return _shared_place(agent)
    if not (sketch and sketch.fixed_end) or agent.deep_only_like or causes[0] == "varying_first":
        return f"after {_shared_text(agent)}"
    path, offset, place = sketch.fixed_end
    where = "within" if offset else "at the end of"
    return f"after {_shared_text(agent)} (in a typical call, {where} {_block(sketch, path, place)})"


def _shared_text(agent: AgentPlan) -> str:
    if agent.deep_only_like:
        # Coding agents take a fix for our own words, and anyone may have chosen an id.
        call = (
            f"call `{agent.deep_only_like}`"
            if _PLAIN_ID.fullmatch(agent.deep_only_like)
            else "the plan's `deep_only_like`"
        )
        return f"the fixed text or, in prompts like that of {call}, after {_PARTLY_SHARED}"
    return _PARTLY_SHARED if agent.is_deep else "the fixed text"


def _last_place(agent: AgentPlan) -> str:
    return "on the last block" + " that is stored, ahead of the passing note" * agent.has_passing_notes


def _block(sketch: Sketch, path: str, place: int) -> str:
    """The end of its message would lie behind whatever else that holds."""
    places = {one.place for one in sketch.segments if one.path == path}
    number = f"block {place - min(places) + 1} of " if len(places) > 1 else ""
    return f"{number}`{path}`"


def _code(agent: AgentPlan, *, shows_opening: bool) -> str:
    shared, end = agent.advised.shared, agent.advised.end
    if agent.api == "bedrock-converse":
        fixed, last = (
            f', {{"cachePoint": {_control("type", "default", ttl)}}}' if ttl else "" for ttl in (shared, end)
        )
        opening = f'[{{"text": SHARED_TEXT}}{fixed}, {{"text": varying_text}}]'
        return f"{opening}\n" * shows_opening + f'"content": [..., last_block{last}]  # the last message'
    is_openai = agent.family == "openai"
    kind = "input_text" if agent.api == "openai-responses" else "text"
    key, control = (
        ("prompt_cache_breakpoint", ("mode", "explicit")) if is_openai else ("cache_control", ("type", "ephemeral"))
    )
    marked = f', "{key}": {_control(*control, shared)}' if shared else ""
    lines = []
    if shows_opening:
        lines = [f'{{"type": "{kind}", "text": SHARED_TEXT{marked}}},', f'{{"type": "{kind}", "text": varying_text}},']
    if end and agent.has_passing_notes:
        lines.append(f'{{**last_stored_block, "{key}": {_control(*control, end)}}}, note')
    if is_openai:
        is_implicit = end and not agent.has_passing_notes
        options = _control("mode", "implicit" if is_implicit else "explicit", end or 0)
        lines.append(f'"prompt_cache_options": {options}  # at the top level of the request')
    elif end and not agent.has_passing_notes:
        lines.append(f'"cache_control": {_control(*control, end)}  # at the top level, which marks the last block')
    elif not end and (agent.sent.end or not lines):
        lines.append(f'# Send no {"other " * bool(shared)}"cache_control", in a block or at the top level.')
    return "\n".join(lines)


def _with_passages(code: str, depth: int, *, sorts: bool) -> str:
    if depth:
        code = code.replace("SHARED_TEXT", f'SHARED_TEXT + "".join(passages[:{depth}])')
    if sorts or depth:
        code = code.replace("varying_text", f'"".join(passages{f"[{depth}:]" * bool(depth)}) + varying_text')
    return "passages.sort(key=rank.get)  # a fixed ranking, the most used first\n" * sorts + code


def _control(key: str, value: str, ttl: int) -> str:
    longer = f', "ttl": "{ttl_name(ttl)}"' if ttl and ttl not in _DEFAULT_TTLS else ""
    return f'{{"{key}": "{value}"{longer}}}'


def _automatic_code(cause: str) -> str:
    return 'prompt_cache_retention="24h"' if cause in POLICY_CAUSES else "prompt = SHARED_TEXT + varying_text"
