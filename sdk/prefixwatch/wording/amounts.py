"""How dollars, tokens, shares and durations are written, everywhere."""

MISSING = "\N{EN DASH}"
UNPRICED = "unpriced"
WHY_ESTIMATED = "a regional surcharge, a hosted tool's fee or a free allowance may apply"
_UNITS = (("k", 1e3), ("M", 1e6), ("B", 1e9), ("T", 1e12))


def dollars(amount: float | None) -> str:
    """Only nothing at all is $0. None has no price."""
    if amount is None:
        return UNPRICED
    if -0.0001 < amount < 0:
        return ">\N{MINUS SIGN}$0.0001"
    if amount < 0:
        return f"\N{MINUS SIGN}{dollars(-amount)}"
    if amount == 0:
        return "$0"
    if amount < 0.0001:
        return "<$0.0001"
    if amount < 0.00995:
        return f"${amount:.4f}"
    return f"${amount:,.2f}" if amount < 999.995 else f"${amount:,.0f}"


def partly_priced(amount: float, unpriced: float) -> str:
    """A sum from which `unpriced` tokens or calls are missing."""
    if unpriced < 0.001:
        return dollars(amount)
    return f"{dollars(amount)} + {UNPRICED}" if amount else UNPRICED


def spend(amount: float, unpriced: float, unreported: float) -> str:
    """A bill from which calls may be missing for either reason."""
    missing = [word for word, calls in ((UNPRICED, unpriced), ("unreported", unreported)) if calls >= 0.001]
    return " + ".join([dollars(amount), *missing] if amount else missing[:1]) or dollars(amount)


def tokens(amount: float | None) -> str:
    """Three digits from 10,000 on, as in 1.25M."""
    if amount is None:
        return "unreported"
    if abs(amount) < 9999.5:
        return f"{amount:,.0f}"
    unit, size = next((pair for pair in _UNITS if abs(amount) < 999.5 * pair[1]), _UNITS[-1])
    return f"{amount / size:.3g}{unit}"


def percent(share: float | None) -> str:
    """Never rounds to all or nothing."""
    if share is None:
        return MISSING
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.0%}" if share in (0, 1) else f"{share:.1%}"


def milliseconds(amount: float) -> str:
    return f"{amount:.0f} ms" if amount < 999.5 else f"{amount / 1000:,.2f} s"


def duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds < 2 * 3600 else f"{seconds / 3600:.0f} hours"
