"""The ids that calls get from what they hold, so that each is the same whoever reports the call.

An exchange that came without one gets a digest of itself, enciphered under the project's hash key. Whoever reads
results sees ids, and could confirm a guessed prompt from a plain digest. It is enciphered rather than hashed again
because release 0.1.0 stored plain digests, by which the server must still know a call that is sent again.
"""

import hashlib
import re

import msgspec

from prefixwatch.schema.fingerprint import Fingerprint
from prefixwatch.schema.identity import CLAUDE_CODE, renamed
from prefixwatch.wire.hashing import DISTINCTIVE

DIGEST_SIZE = 12
_ROUNDS = range(4)
_DERIVED = re.compile(r"([0-9a-f]{8})?([0-9a-f]{24})(-\d+)?")


def under_shared_id(call: Fingerprint) -> Fingerprint:
    """Claude Code keeps the request id of each answered call, also of a side call or one that a gateway translated."""
    is_shared = call.framework == CLAUDE_CODE and len(call.request_id) >= DISTINCTIVE
    return renamed(call, call.request_id) if is_shared else call


def keyed_id(call: Fingerprint, digest: str, key: bytes) -> str:
    return _shape(call) + _feistel(digest, key, _ROUNDS)


def other_spelling(call: Fingerprint, key: bytes) -> str | None:
    """The plain form of a keyed id, and the keyed form of what may be a plain one."""
    if not (found := _DERIVED.fullmatch(call.id)):
        return None
    shape, digest, retry = found.groups("")
    if not shape:
        return keyed_id(call, digest, key) + retry
    return _feistel(digest, key, _ROUNDS[::-1]) + retry if shape == _shape(call) else None


def _shape(call: Fingerprint) -> str:
    """Calls of one instant are ordered by id, so it starts with what holds no text and is the same under any key."""
    sizes = [[part.size for part in section] for section in (call.tools, call.system, call.history)]
    facts = (call.conversation, call.model, call.status, call.reply.id, sizes)
    return hashlib.blake2b(msgspec.json.encode(facts), digest_size=4).hexdigest()


def _feistel(digest: str, key: bytes, rounds: range) -> str:
    """The same rounds in reverse order undo it."""
    half = DIGEST_SIZE // 2
    left, right = divmod(int(digest, 16), 256**half)
    for number in rounds:
        mask = hashlib.blake2b(f"{number} {right}".encode(), key=key, digest_size=half, person=b"call id")
        left, right = right, left ^ int(mask.hexdigest(), 16)
    return f"{right * 256**half + left:0{2 * DIGEST_SIZE}x}"
