"""The second half of the report: why calls missed, what has no price, and the totals."""

import shlex
from collections.abc import Iterator

from prefixwatch.cli.page import Page
from prefixwatch.cli.reader import Reader
from prefixwatch.cli.summary import Output, Summary, Tally, Traffic
from prefixwatch.cli.terminal import counted
from prefixwatch.engine import price_source, provider_ids
from prefixwatch.schema.causes import TITLES
from prefixwatch.schema.plan import Plan
from prefixwatch.wording.amounts import WHY_ESTIMATED, dollars, percent

_MOST_UNPRICED = 8
_MOST_NOTES = 4


def show_totals(page: Page, summary: Summary, plan: Plan, reader: Reader, *, everything: bool) -> None:
    if summary.misses:
        _misses(page, summary, reader, None if everything else _MOST_NOTES)
    if summary.diagnoses:
        _diagnoses(page, summary, reader)
    if summary.unpriced:
        _unpriced(page, summary, None if everything else _MOST_UNPRICED)
    page.heading("Summary")
    if len(summary.providers) > 1:
        _providers(page, summary)
        page.gap()
    _figures(page, summary, plan, reader)
    page.gap()
    _conclusion(page, summary, plan, reader)


def _such_as(tally: Tally, reader: Reader) -> str:
    return f"{counted(tally.calls, 'call')}, such as {reader.places[tally.example.id]}"


def _misses(page: Page, summary: Summary, reader: Reader, limit: int | None) -> None:
    page.heading("Why calls read less than they could")
    width = len(f"{max(summary.misses.values()):,}")
    bullet = f"{'':{width + 4}}- "
    for miss, calls in summary.misses.most_common():
        page.line(TITLES[miss], (f"  {miss}", "dim"), lead=f"  {calls:{width},}  ")
        notes = [(note, tally) for (reason, note), tally in summary.notes.items() if reason == miss]
        for note, tally in sorted(notes, key=lambda pair: -pair[1].calls)[:limit]:
            page.advice(f"{note} ({_such_as(tally, reader)})", lead=bullet)
        if limit and len(notes) > limit:
            page.line((f"--all shows {len(notes) - limit} more.", "dim"), lead=bullet)


def _diagnoses(page: Page, summary: Summary, reader: Reader) -> None:
    page.heading("Providers' own diagnoses")
    for (theirs, ours, comparable), tally in sorted(summary.diagnoses.items(), key=lambda pair: -pair[1].calls):
        page.line(
            "The provider says ",
            (theirs, "bold"),
            "; Prefixwatch says ",
            (ours, "bold"),
            "" if comparable else ", though not against the same earlier call",
            (f". {_such_as(tally, reader)}", "dim"),
            lead="  - ",
        )


def _unpriced(page: Page, summary: Summary, limit: int | None) -> None:
    page.heading("Unpriced calls")
    commonest = summary.unpriced.most_common(limit)
    rows = [(f"{calls:,}", provider, model or "(none named)") for (provider, model), calls in commonest]
    if rest := summary.unpriced.total() - sum(calls for _, calls in commonest):
        rows.append((f"{rest:,}", "(others)", "--all lists them"))
    page.table(("Calls", "Provider", "Model"), rows, numeric={0})
    page.gap()
    page.line("Their tokens are counted, and their dollars are not. State what you know:", lead="  ")
    model = next((name for (_, name), _ in commonest if name), "MODEL")
    known = {*provider_ids(), "unknown"}
    gateways = [provider for (provider, _), _ in summary.unpriced.most_common() if provider not in known]
    flags = [("--host", f"{host}=PROVIDER", "who is behind a gateway, such as openai") for host in gateways[:1]]
    flags.append(("--model", f"{model}=MODEL", "the real model behind a deployment name"))
    flags.append(("--price", f"{model}=INPUT,READ/OUTPUT", "US dollars per million tokens"))
    for flag, value, meaning in flags:
        page.line((f"{flag} {shlex.quote(value)}", "cyan"), (f"  {meaning}", "dim"), lead="    ")
    page.line(("--catalog FILE.toml", "cyan"), ("  all of these, in a file", "dim"), lead="    ")


def _providers(page: Page, summary: Summary) -> None:
    rows = [
        (
            name,
            *(f"{n:,}" for n in (one.calls, one.alarms, one.unreported)),
            _hit_rate(one),
            _at_least(one.total_spend),
            _cost(one),
            _avoidable(one),
        )
        for name, one in sorted(summary.providers.items(), key=lambda pair: (-pair[1].calls, pair[0]))
    ]
    header = ("Provider", "Calls", "Alarms", "Unreported", "Hit rate", "Total spend", "Input cost", "Avoidable")
    page.table(header, rows, numeric=range(1, len(header)))


def _at_least(spend: str) -> str:
    """The table has no room to say what an amount leaves out."""
    known, _, missing = spend.partition(" + ")
    return f"{known}+" if missing else known


def _hit_rate(traffic: Traffic) -> str:
    return percent(traffic.read / traffic.input) if traffic.input else "unreported"


def _cost(traffic: Traffic) -> str:
    return traffic.cost.money if traffic.cost.calls else "unreported"


def _avoidable(traffic: Traffic) -> str:
    return traffic.avoidable.money if traffic.avoidable.tokens else "none"


def _about_output(output: Output) -> Iterator[str]:
    if output.tokens:
        yield counted(output.tokens, "token") + f" ({output.reasoning:,} of reasoning)" * bool(output.reasoning)
    if output.unreported:
        yield f"{counted(output.unreported, 'call')} unreported"
    if output.unpriced:
        yield f"{counted(output.unpriced, 'call')} without an output price"


def _figures(page: Page, summary: Summary, plan: Plan, reader: Reader) -> None:
    total = summary.total
    verdicts = ", ".join(f"{calls:,} {verdict}" for verdict, calls in summary.verdicts.most_common())
    failed = f"; {summary.failed:,} failed" if summary.failed else ""
    read = f"{total.read:,} of {counted(total.input, 'input token')} read from the cache"
    lost = f"{counted(total.avoidable.tokens, 'token')} lost{', ~ marks an estimate' * total.avoidable.estimated}"
    rows = [
        ("Calls", f"{total.calls:,}", verdicts + failed),
        ("Hit rate", _hit_rate(total), read if total.input else ""),
        ("Input cost", _cost(total), f"list prices are from {price_source()}" if total.cost.usd else ""),
        ("Output cost", total.output.money, ", ".join(_about_output(total.output))),
        ("Total spend", total.total_spend, f"~ marks an estimate: {WHY_ESTIMATED}" * total.total_spend.startswith("~")),
        ("Avoidable spend", _avoidable(total), lost if total.avoidable.tokens else ""),
    ]
    if plan.steps:
        inside = f", including {dollars(plan.avoidable_usd)} of the avoidable spend" if plan.avoidable_usd else ""
        rows.append(("Possible saving", dollars(plan.saving_usd), f"with every step of `prefixwatch plan`{inside}"))
    if total.unreported:
        rows.append(("Unreported", counted(total.unreported, "call"), "cache usage is missing from the reply"))
    if unknown := summary.verdicts["unknown"]:
        rows.append(
            ("Not judged", counted(unknown, "call"), "the server-held state that they continue is not in the input")
        )
    if left_out := reader.left_out():
        rows.append(("Left out", ", ".join(left_out), ""))
    for name, figure, remark in rows:
        page.line((f"{figure:10}", "bold"), (f"  {remark}", "dim"), lead=f"  {name:18}")


def _conclusion(page: Page, summary: Summary, plan: Plan, reader: Reader) -> None:
    alarms = [counted(summary.verdicts[kind], kind) for kind in ("break", "violation") if summary.verdicts[kind]]
    caveats = []
    if drifted := sum(group.kinds["drift"] for group in summary.costly + summary.harmless):
        caveats.append(f"{counted(drifted, 'call')} drifted from other conversations.")
    if plan.steps:
        caveats.append(f"{percent(plan.saving_usd / plan.spent_usd)} of the input's cost could be saved.")
    elif summary.verdicts["first"] + summary.verdicts["unknown"] == summary.total.calls:
        caveats.append("No call continues another, so there was no prefix to keep.")
    if reader.unreadable:
        caveats.append("Some input could not be read.")
    colour = "red" if alarms else "yellow" if caveats else "green"
    page.line((" ".join([f"{' and '.join(alarms) or 'No breaks or violations'}.", *caveats]), f"bold {colour}"))
