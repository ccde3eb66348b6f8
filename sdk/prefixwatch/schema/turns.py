"""What a ledger records of the shape of its calls' prompts. It is stored, so a new field goes last, with a default."""

from typing import NamedTuple


class Turns(NamedTuple):
    """Sums over the calls that are about equally far into their conversations."""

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
