"""Names the suspect, from evidence in the calls, where a provider read less than the replay predicted."""

from prefixwatch.engine.cache import CacheUsage
from prefixwatch.engine.providers import provider_at
from prefixwatch.engine.replay.records import Tip
from prefixwatch.engine.replay.sources import Reach

UNEXPLAINED = "unexplained"
CERTAIN = ("breakpoints_dropped", "history_rewritten", "thinking_dropped")
"""The others only lower the odds of a hit."""
_KEY_OVERFLOWS_AT = 15  # requests a minute


def drops_breakpoints(usage: CacheUsage) -> bool:
    """A gateway's reply says that nothing was read or written, where the request asked for that."""
    return usage.read == 0 and usage.written == 0 and provider_at(usage.call.fingerprint.host) in (None, "openrouter")


def obstacle_to(reach: Reach, uses_of_key: int) -> str:
    prompt, call, parent = reach.prompt, reach.prompt.call, reach.parent
    sent, rules, cache = call.fingerprint, call.rules, prompt.cache
    if parent and sent.reply.rewritten and not sent.reply.extra_passes:
        return _if_it_fits("history_rewritten", reach, parent)
    if parent and rules.family == "unknown" and call.latest_question >= parent.length:
        loop = sent.history[call.roles.rfind("u", 0, parent.length) + 1 : parent.length]
        if any(block.kind == "thinking" for block in loop):
            return _if_it_fits("thinking_dropped", reach, parent)
    if rules.family in ("openai", "mistral", "x-ai") and not cache.keyed and call.target.provider != "openrouter":
        if not cache.cache_key:
            return "cache_key_missing"
        if not parent and reach.last_sharer and reach.last_sharer.sender.cache_key != cache.cache_key:
            return "cache_key_unique"
        if uses_of_key > _KEY_OVERFLOWS_AT:
            return "cache_key_overloaded"
    return UNEXPLAINED


def _if_it_fits(cause: str, reach: Reach, parent: Tip) -> str:
    """The provider shortened the prompt, so the repair makes it longer."""
    return cause if reach.carry(cause, parent) else UNEXPLAINED
