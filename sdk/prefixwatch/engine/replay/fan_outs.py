"""Counts what the calls of a fan-out read only because they waited for its first."""

from prefixwatch.engine.replay.bills import Bill
from prefixwatch.engine.replay.records import Burst
from prefixwatch.schema.ledger import Ledger

_CLOSELY_SECONDS, _MOST_BURSTS = 10, 200


def count_wait(bill: Bill, bursts: dict[float, Burst], ledger: Ledger) -> None:
    """Of a first call. A mended fan-out is a single call on a cold cache, and then several at once."""
    prompt, entry = bill.reach.prompt, bill.reach.last_sharer
    if not (entry and prompt.is_timed):
        return
    burst, is_at_once = bursts.get(entry.burst_began), prompt.now < entry.readable_at
    if burst and is_at_once:
        burst.calls += 1
        tokens = bill.read * (2 if burst.calls == 2 else 1)  # only now is the first known to be of a fan-out
        gains = [tokens * has_gained for has_gained in burst.has_gained]
        gains += gains if entry.idle_before_burst <= _CLOSELY_SECONDS else (0, 0)
        ledger.waited = tuple(map(sum, zip(gains, ledger.waited or (0, 0, 0, 0), strict=True)))
    elif entry.idle_before_burst > prompt.ttls[0]:
        if is_at_once:
            bursts[entry.burst_began] = Burst(2, (False, False))
        elif not (burst and burst.calls > 1):
            short, long = (prompt.now - entry.last_used <= ttl < entry.idle_before_burst for ttl in prompt.ttls)
            bursts[prompt.now] = Burst(1, (short, long))
        if len(bursts) > _MOST_BURSTS:
            del bursts[next(iter(bursts))]
