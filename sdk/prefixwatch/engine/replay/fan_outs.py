"""Counts what the calls of a fan-out read only because they waited for its first."""

from collections.abc import Iterable
from operator import add

from prefixwatch.engine.replay.bills import Bill
from prefixwatch.engine.replay.records import Burst
from prefixwatch.schema.ledger import Ledger
from prefixwatch.schema.turns import Waits

_PROMPTLY_SECONDS, _MOST_BURSTS = 10, 200


def count_wait(bill: Bill, bursts: dict[float, Burst], ledger: Ledger) -> None:
    """Of a first call. A mended fan-out is a single call on a cold cache, and then several at once."""
    prompt, entry = bill.reach.prompt, bill.reach.last_sharer
    if not (entry and prompt.is_timed):
        return
    burst, is_at_once = bursts.get(entry.burst_began), prompt.now < entry.readable_at
    if burst and is_at_once:
        burst.calls += 1
        is_second = burst.calls == 2  # only now is the first known to be of a fan-out
        # Without the wait, each would have been sent one place later, and the last might have found the entry written.
        tokens = bill.read * (is_second + (2 * prompt.now - entry.last_used < entry.readable_at))
        short, long = (tokens * has_gained for has_gained in burst.has_gained)
        is_prompt = entry.idle_before_burst <= _PROMPTLY_SECONDS
        _add(ledger, Waits(short, long, short * is_prompt, long * is_prompt, waiting=is_second and short + long > 0))
    elif entry.idle_before_burst > prompt.ttls[0]:
        if is_at_once:
            bursts[entry.burst_began] = Burst(2, (False, False))
            _add(ledger, Waits(rushing=1))
        elif not (burst and burst.calls > 1):
            short, long = (prompt.now - entry.last_used <= ttl < entry.idle_before_burst for ttl in prompt.ttls)
            bursts[prompt.now] = Burst(1, (short, long))
        if len(bursts) > _MOST_BURSTS:
            del bursts[next(iter(bursts))]


def waits_in(ledgers: Iterable[Ledger]) -> Waits:
    return Waits(*map(sum, zip(*(Waits(*one.waited) for one in ledgers), strict=True)))


def _add(ledger: Ledger, waits: Waits) -> None:
    ledger.waited = tuple(map(add, Waits(*ledger.waited), waits))
