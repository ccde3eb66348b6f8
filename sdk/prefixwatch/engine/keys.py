"""Index keys. A call is indexed under some, and later calls look them up.

They are stored, so they may depend on nothing but the fingerprint: not on the user's prices, aliases or hosts.
"""

from xxhash import xxh3_64_intdigest

from prefixwatch.engine.call import Call
from prefixwatch.schema.fingerprint import HASH_SIZE

_WITHIN_OPENING = 2**46 - 1


def _key(call: Call, kind: bytes, value: bytes) -> int:
    """A signed 64-bit number, as databases store them."""
    return xxh3_64_intdigest(call.stream + kind + value) - 2**63


def reply(call: Call, value: bytes) -> int:
    """Calls whose reply, or whose last model turn, has this reply hash."""
    return _key(call, b"s", value)


def request(call: Call, length: int) -> int:
    """Calls with this one's model, tools and system prompt, whose history is its first `length` blocks.

    The high bits go by the first block alone, so that a conversation's keys lie together in a sorted index.
    """
    opening = _key(call, b"o", call.head + call.chain[: min(length, 1) * HASH_SIZE])
    return opening ^ (_key(call, b"r", call.head + call.chain[: length * HASH_SIZE]) & _WITHIN_OPENING)


def state(call: Call, name: str) -> int:
    return _key(call, b"t", name.encode())


def family(call: Call) -> int | None:
    """Calls with the same conversation label or, without one, the same start up to the first model turn."""
    if call.fingerprint.conversation:
        return _key(call, b"c", call.fingerprint.conversation.encode())
    length = call.roles.find("m") + 1
    return _key(call, b"f", call.head + call.chain[: length * HASH_SIZE]) if length else None


def label(call: Call) -> int:
    """Calls with the same conversation label, tools and system prompt."""
    return _key(call, b"l", call.toolset.digest + call.system_chain + call.fingerprint.conversation.encode())


def prefix(call: Call) -> int:
    """Calls that can share this one's cached tools and system prompt or, lacking both, its first block."""
    system = call.setup.cached_chain
    start = call.toolset.visible_digest + system if call.toolset.visible or system else call.chain[:HASH_SIZE]
    return _key(call, b"p", call.model + start)


def loose_prefix(call: Call) -> int:
    return _key(call, b"d", call.model + call.setup.loose_prefix)


def index_keys_of(call: Call) -> set[int]:
    fingerprint = call.fingerprint
    keys: set[int | None] = {reply(call, value) for value in call.reply_hashes}
    if fingerprint.reply.id and (fingerprint.state or fingerprint.api == "openai-responses"):
        keys.add(state(call, fingerprint.reply.id))
    if fingerprint.state and fingerprint.state.kind == "conversation":
        keys.add(state(call, fingerprint.state.name))
    if not call.continues_state:
        keys |= {request(call, len(fingerprint.history)), family(call)}
        if not fingerprint.reply.joined:  # an answered prefill is found by its reply
            keys.update(reply(call, value) for value in call.last_turn_hashes)
    if fingerprint.conversation:
        keys.add(label(call))
    if not fingerprint.failed:
        keys |= {prefix(call), loose_prefix(call)}
    return {key for key in keys if key is not None}


def likely_lookup_keys(call: Call) -> list[int]:
    """What a healthy call will look up, so that a whole batch's keys can be fetched at once."""
    if call.fingerprint.state and call.continues_state:
        return [state(call, call.fingerprint.state.name)]
    if call.last_turn:
        return [request(call, len(call.roles)), *(reply(call, value) for value in call.last_turn_hashes)]
    opening = [request(call, len(call.fingerprint.history)), prefix(call), loose_prefix(call)]
    return [*opening, label(call)] if call.fingerprint.conversation else opening


def further_lookup_keys(call: Call) -> list[int]:
    """What a call will look up next if its parent is in doubt, as it is when the history was changed."""
    if not (last := call.last_turn) or call.continues_state:
        return []
    keys = [request(call, length) for length in (call.roles.find("m"), last.start, last.end)]
    keys += [reply(call, value) for value in call.hashes_in(last)]
    return [key for key in (*keys, family(call)) if key is not None]
