"""What a ledger records of its calls' prompts and fan-outs. It is stored, so a new field goes last, with a default."""

from typing import NamedTuple


class Turns(NamedTuple):
    """Sums over the calls with one kind of prompt that are about equally far into their conversations."""

    calls: int = 0
    tools: int = 0
    head: int = 0
    history: int = 0
    """In tokens. The head is the tools and the system prompt."""
    added: int = 0
    asked: int = 0
    kept: int = 0
    """Of the history: its newest turn, what follows the model's part in that, and the rest unless it was trimmed."""
    trims: int = 0
    even_trims: int = 0
    """Those that left no fewer blocks than there were before."""
    spared: int = 0
    """The tokens at the start of the history that trims left alone."""
    breaks: int = 0
    """The calls that lost their parent's prefix or, as first calls, had text to repair."""
    resumes: int = 0
    reread: int = 0
    """Those that read history all the same, as when a prompt goes back to an earlier form, and its tokens."""

    @property
    def readable(self) -> int:
        return self.head + max(0, self.kept)

    def mean(self, total: float) -> float:
        return total / (self.calls or 1)


class Waits(NamedTuple):
    """Of fan-outs that began on a cold cache."""

    short: int = 0
    long: int = 0
    """The tokens that they read only because they waited for a first call, under each TTL."""
    prompt_short: int = 0
    prompt_long: int = 0
    """The same, of those that followed it so promptly that it was no chance."""
    waiting: int = 0
    rushing: int = 0
    """How many of them waited, and how many did not."""
