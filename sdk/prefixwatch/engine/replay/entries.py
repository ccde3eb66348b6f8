"""A cache's entries, as the replay keeps them."""

from msgspec import Struct


class Sender(Struct, frozen=True, array_like=True, gc=False):
    """What may set apart calls that send the same text."""

    stream: bytes = b""
    tools: bytes = b""
    prefix: bytes = b""
    back_end: str = ""
    cache_key: str = ""


_ANYONE = Sender()


class Entry(Struct, array_like=True, gc=False):
    """The use of one prefix. A call that marks it leaves it cached, whether by a read or by a write."""

    last_used: float
    burst_began: float
    readable_at: float
    idle_before_burst: float
    keep_for: int
    ttl: int
    tokens: int
    sender: Sender
    """These three describe the call that used it last."""
    sample: tuple[int, ...]
    """Of the cut that it was last used for."""

    def wait(self, now: float) -> float:
        """The TTL that it needs for a call at this time to read it. A write cannot be read at once."""
        idle = now - self.last_used
        return self.idle_before_burst if now < self.readable_at and idle < self.idle_before_burst else idle


def use(
    entries: dict[int, Entry],
    key: int,
    now: float,
    readable_at: float,
    keep_for: int,
    ttl: int = 0,
    tokens: int = 0,
    sender: Sender = _ANYONE,
    sample: tuple[int, ...] = (),
) -> Entry | None:
    """Records a use, and gives the entry as it was."""
    if (before := entries.get(key)) is None:
        began, idle = now, 1e9
    elif now < before.readable_at:
        began, idle = before.burst_began, before.idle_before_burst
        if before.readable_at < readable_at:
            readable_at = before.readable_at
    else:
        began, idle = now, now - before.last_used
    entries[key] = Entry(now, began, readable_at, idle, keep_for, ttl, tokens, sender, sample)
    return before
