"""The figures that a report shows, and what each says when it is not, or not wholly, known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ingest.queries import NOTHING, Figures

Kind = Literal["count", "tokens", "dollars", "share"]
Caveat = Literal["unpriced", "unreported", "estimated"]


@dataclass(frozen=True)
class Cell:
    amount: float | None
    """None where nothing is known, and then the first caveat, if any, says why."""
    caveats: tuple[Caveat, ...] = ()
    """Of an amount: what it leaves out, or that it holds an estimate."""


@dataclass(frozen=True)
class Column:
    key: str
    """The name of a figure of ingest.queries.figures, and its key in JSON."""
    title: str
    kind: Kind
    qualify: Callable[[float | None, Figures], Cell] = lambda amount, _: Cell(amount)
    brief: bool = False
    """Pages have room for these alone."""

    def cell(self, figures: Figures) -> Cell:
        return self.qualify(getattr(figures, self.key), figures)


def as_json(columns: Sequence[Column], figures: Figures) -> dict[str, object]:
    cells = {column.key: column.cell(figures) for column in columns}
    amounts = {
        key: int(cell.amount) if cell.amount and not cell.amount % 1 else cell.amount for key, cell in cells.items()
    }
    return {**amounts, "caveats": {key: cell.caveats for key, cell in cells.items() if cell.caveats}}


def _present(*amounts: tuple[Caveat, float]) -> tuple[Caveat, ...]:
    return tuple(caveat for caveat, amount in amounts if amount > NOTHING)


def _of_spend(unpriced: float, unreported: float, estimated: float) -> tuple[Caveat, ...]:
    return _present(("unpriced", unpriced), ("unreported", unreported), ("estimated", estimated))


def _of_usage(amount: float | None, figures: Figures) -> Cell:
    caveats = _present(("unreported", figures.unreported))
    return Cell(None if caveats and not figures.input_tokens else amount, caveats)


def _of_bill(amount: float | None, figures: Figures) -> Cell:
    caveats = _of_spend(figures.unpriced, figures.unreported, figures.cost_estimated)
    return Cell(None if caveats and figures.costed < NOTHING else amount, caveats)


def _of_output(amount: float | None, figures: Figures) -> Cell:
    caveats = _present(("unreported", figures.output_unreported))
    return Cell(None if caveats and figures.output_reported < NOTHING else amount, caveats)


def _of_output_cost(amount: float | None, figures: Figures) -> Cell:
    caveats = _of_spend(figures.output_unpriced, figures.output_unreported, figures.output_estimated)
    return Cell(None if caveats and figures.output_costed < NOTHING else amount, caveats)


def _of_total(amount: float | None, figures: Figures) -> Cell:
    caveats = _of_spend(figures.total_unpriced, figures.total_unreported, figures.total_estimated)
    return Cell(None if caveats and figures.costed + figures.output_costed < NOTHING else amount, caveats)


def _of_loss(amount: float | None, figures: Figures) -> Cell:
    caveats = _present(("unpriced", figures.unpriced_tokens), ("estimated", figures.estimated_usd))
    return Cell(None if caveats and not amount else amount, caveats)


def _of_estimate(amount: float | None, figures: Figures) -> Cell:
    whole = _of_loss(figures.avoidable_usd, figures)
    return whole if whole.amount is None else Cell(amount)


def _of_saving(amount: float | None, figures: Figures) -> Cell:
    caveats = _present(("unpriced", figures.unpriced), ("estimated", abs(figures.possible_saving_usd)))
    is_unpriced = caveats and not amount and figures.costed < NOTHING
    return Cell(None if is_unpriced or figures.is_saving_unknown else amount, caveats)


def _of_allowed_moves(amount: float | None, figures: Figures) -> Cell:
    caveats = _present(("unpriced", min(figures.allowed, figures.unpriced)))
    return Cell(None if caveats and figures.costed < NOTHING and not amount else amount, caveats)


CALLS = Column("calls", "Calls", "count", brief=True)
HIT_RATE = Column("hit_rate", "Hit rate", "share", _of_usage, brief=True)
COST = Column("cost_usd", "Input cost", "dollars", _of_bill, brief=True)
TOTAL_SPEND = Column("total_usd", "Total spend", "dollars", _of_total, brief=True)
SAVED = Column("saved_usd", "Saved by caching", "dollars", _of_bill, brief=True)
AVOIDABLE = Column("avoidable_usd", "Avoidable spend", "dollars", _of_loss, brief=True)
POSSIBLE_SAVING = Column("possible_saving_usd", "Possible saving", "dollars", _of_saving, brief=True)
HEADLINE = (CALLS, HIT_RATE, TOTAL_SPEND, COST, SAVED, AVOIDABLE, POSSIBLE_SAVING)

_OF_LOSSES = (
    AVOIDABLE,
    POSSIBLE_SAVING,
    Column("estimated_usd", "Estimated part of avoidable spend", "dollars", _of_estimate),
    Column("lost_tokens", "Lost tokens", "tokens"),
    Column("unpriced_tokens", "Lost tokens without a price", "tokens"),
)
_OF_FIXES = (Column("realised_usd", "Realised saving", "dollars"), Column("promised_usd", "Promised saving", "dollars"))
OF_FINDINGS = (Column("finding_calls", "Calls affected", "count", brief=True), *_OF_LOSSES, *_OF_FIXES)
OF_TRAFFIC = (
    CALLS,
    Column("input_tokens", "Input tokens", "tokens", _of_usage),
    Column("read_tokens", "Tokens read from cache", "tokens", _of_usage),
    HIT_RATE,
    COST,
    SAVED,
    *_OF_LOSSES,
    Column("allowed_usd", "Cost of allowed moves", "dollars", _of_allowed_moves),
    Column("breaks", "Breaks", "count"),
    Column("drifts", "Drifts", "count"),
    Column("violations", "Violations", "count"),
    Column("allowed", "Allowed moves", "count"),
    Column("handoffs", "Handoffs", "count"),
    Column("failed", "Failed calls", "count"),
    Column("unpriced", "Unpriced calls", "count"),
    Column("unreported", "Unreported calls", "count"),
    Column("output_tokens", "Output tokens", "tokens", _of_output),
    Column("reasoning_tokens", "Tokens reported as reasoning", "tokens", _of_output),
    Column("output_usd", "Output cost", "dollars", _of_output_cost),
    TOTAL_SPEND,
    *_OF_FIXES,
)
