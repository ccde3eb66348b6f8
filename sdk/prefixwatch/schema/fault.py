"""What is kept of a fault once it is fixed, from which later calls are priced as they would have been with it."""

from msgspec import Struct
from msgspec.structs import replace

from prefixwatch.schema.ledger import Ledger


class Bystanders(Struct, frozen=True):
    """Models and releases that ran beside a fault and never had it. Their calls have no part in its fix."""

    models: tuple[str, ...] = ()
    releases: tuple[str, ...] = ()
    prompt: frozenset[int] | None = None
    """The pieces that recurred in the faulty prompts, if a program with other prompts ran beside them."""
    strangers: tuple[str, ...] = ()
    """The releases whose prompts are unlike that, also those that came later."""
    all_but: tuple[str, ...] | None = None
    """If a job or a canary had the fault beside a like program: the releases that are known not to be that one's."""

    def __contains__(self, ledger: Ledger) -> bool:
        if self.all_but is not None and ledger.release not in self.all_but:
            return True
        return ledger.model in self.models or ledger.release in self.releases or ledger.release in self.strangers


class Fault(Struct, frozen=True, kw_only=True):
    """The server stores it, so a new field needs a default."""

    cause: str
    baseline: list[Ledger]
    """Of the agent's last calls with it."""
    later_calls: int = 0
    """Those in its last hour that came after the fix. Only earlier releases left such calls in a baseline."""
    portion: float = 1
    """Its share of what its cause lost in those, where several findings have that cause."""
    promised_usd: float
    """What the plan for the baseline said that mending it would save."""
    releases: tuple[str, ...]
    """Those that had it."""
    last_seen_micros: int
    fixed_in: str
    """The release, which is one of `releases` if the label stayed the same."""
    fixed_micros: int
    """From when calls count toward its saving."""
    policy: int | None = None
    """The place in POLICIES of the breakpoints since, if the fault lay in those."""
    is_seldom_now: bool = False
    """A break that still shows, but as seldom as the plan advised. Only its worth can bring it back."""
    bystanders: Bystanders = Bystanders()
    is_burst: bool = False
    """It came and went within a day, with no release at either end. If it comes again, nobody had fixed it."""
    came_with: tuple[str, int | None] | None = None
    """The cause and `policy` of a change in the same deploy that is priced with it, even if that is no fix."""

    @property
    def calls(self) -> int:
        return sum(ledger.calls for ledger in self.baseline) - self.later_calls

    @property
    def old_releases(self) -> set[str]:
        """Those whose calls have it whenever they are sent."""
        return set(self.releases) - {self.fixed_in}

    @property
    def dated_micros(self) -> int:
        """A new release is dated by its first call. Any other fix is certain only once the fault has last shown."""
        return max(self.fixed_micros, self.last_seen_micros * (self.fixed_in in self.releases))

    def not_fixed_before(self, micros: int) -> "Fault":
        return replace(self, fixed_micros=max(micros, self.fixed_micros))

    def had(self, ledger: Ledger) -> bool:
        """Whether some of these calls were sent before the fix reached them."""
        is_new = ledger.release == self.fixed_in and self.fixed_in not in self.releases
        is_old = ledger.release in self.old_releases or (ledger.first_micros <= self.last_seen_micros and not is_new)
        return is_old and ledger not in self.bystanders

    def is_fixed_in(self, ledger: Ledger) -> bool:
        """Whether some were sent after."""
        is_new = ledger.last_micros >= self.fixed_micros and ledger.release not in self.old_releases
        return is_new and ledger not in self.bystanders
