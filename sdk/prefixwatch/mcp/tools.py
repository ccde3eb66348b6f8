"""The tools. Their docstrings are what a model reads, so no name from the traffic ever enters one."""

from collections.abc import Callable
from inspect import getdoc
from typing import Annotated, Any, Literal

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from prefixwatch.mcp import answers
from prefixwatch.mcp.answers import NOTICE, Json, as_data
from prefixwatch.transport.api import Api
from prefixwatch.transport.requests import RequestFailed

_INSTRUCTIONS = (
    "Prefixwatch finds what wastes an LLM application's prompt cache. Start with get_plan, read a step's evidence with "
    "get_finding, and change the code as its fix says. Once that is deployed, check_fix says whether it worked. "
    f"Amounts are US dollars. {NOTICE}"
)
_MOST_STEPS, _FINDINGS_A_PAGE, _FINDINGS_MATCHED = 20, 20, 500
_MOST_RELEASES = 100
_OF_A_FIX = ["verified_fix", "realised_usd", "promised_usd", "repricing"]

Agent = Annotated[str | None, Field(description="Keep only the calls with this `agent` label.")]
Environment = Annotated[str | None, Field(description="Keep only the calls with this `environment` label.")]
Period = Annotated[Literal["24h", "7d", "30d", "all"], Field(description="How far back to look.")]
Release = Annotated[str, Field(description="The `release` label that the application's calls carry.")]
FindingId = Annotated[int, Field(ge=1, description="From get_plan's `finding_ids`, or from list_findings.")]


def make_server(api: Api) -> MCPServer:
    """The tools that change something are offered only with a write token."""
    server, tools = MCPServer("prefixwatch", instructions=_INSTRUCTIONS, log_level="WARNING"), _Tools(api)
    reading: tuple[Callable[..., Json], ...]
    reading = (tools.get_plan, tools.list_findings, tools.get_finding, tools.check_fix, tools.check_release)
    writing = (tools.resolve_finding, tools.reopen_finding) if api.can_write else ()
    offered: list[Callable[..., Json]] = [*reading, *writing]
    for tool in offered:
        hints = ToolAnnotations(read_only_hint=tool in reading, destructive_hint=False, idempotent_hint=True)
        server.add_tool(tool, description=getdoc(tool), annotations=hints)
    return server


class _Tools:
    def __init__(self, api: Api) -> None:
        self._api = api

    def get_plan(self, agent: Agent = None, environment: Environment = None, period: Period = "all") -> Json:
        """Get the changes that would cut the prompt-cache bill, and what each would have saved.

        Each step has a `fix`, often a sketch of the `code`, and `finding_ids` that lead to its evidence. A step saves
        far less without the steps whose causes are in its `needs`. With a `fidelity` under 0.95, amounts are rough.
        """
        where = {"agent": agent, "environment": environment, "period": period}
        plan, findings = self._ask("plan", **where), self._ask("findings", limit=_FINDINGS_MATCHED, **where)["items"]
        steps = sorted(plan.pop("steps"), key=lambda step: -step["saving_usd"])
        shown = [answers.step(one) | {"finding_ids": answers.finding_ids(one, findings)} for one in steps[:_MOST_STEPS]]
        del plan["agents"]
        return as_data(plan | {"steps": shown, "steps_left_out": len(steps) - len(shown)})

    def list_findings(
        self,
        status: Literal["open", "fixed", "resolved", "expected", "all"] = "open",
        agent: Agent = None,
        environment: Environment = None,
        period: Period = "all",
        offset: Annotated[int, Field(ge=0, description="How many to skip, for the next page.")] = 0,
    ) -> Json:
        """List the root causes of cache waste, the most expensive first. `count` says how many there are in all."""
        where = {"agent": agent, "environment": environment, "period": period}
        page = self._ask("findings", status=status, limit=_FINDINGS_A_PAGE, offset=offset, **where)
        return as_data(page | {"items": list(map(answers.listed_finding, page["items"]))})

    def get_finding(self, finding_id: FindingId) -> Json:
        """Get a finding's fix and its evidence, to locate the fault in the code.

        `change` says where in the request the prefix changed: its `path`, `line` and tool `names`. `example` is a call
        that shows it, with the tool order before and as sent. `step` is the step of the plan that mends it.
        """
        return as_data(answers.finding(self._ask(f"findings/{finding_id}")))

    def check_fix(self, finding_id: FindingId, release: Release) -> Json:
        """Say whether a deployed release mended a finding.

        The `outcome` is `mended` if the release has had enough calls that would have shown it and none did,
        `still_there` if any did, and `too_few_calls` if it is too early to tell: then ask again later.
        A few `calls` among many `release_calls` may be of conversations that were under way at the deploy.
        Once the finding has a `verified_fix`, `realised_usd` is what that has saved, beside the plan's `promised_usd`.
        """
        finding = self._ask(path := f"findings/{finding_id}")
        saved = {key: finding[key] for key in _OF_A_FIX if key in finding}
        if finding["verified_fix"] and finding["verified_fix"]["release"] == release:
            return as_data({"outcome": "mended", "release": release, **saved})
        others = [one["release"] for one in finding["releases"] if one["release"] not in ("", release)]
        listed = self._ask("releases", release=[release, *others][:_MOST_RELEASES])["items"]
        calls = {one["name"]: one["figures"]["calls"] for one in listed}
        if release not in calls:
            return as_data({"outcome": "too_few_calls", "release": release})
        # By the release's own plan: in one for all releases, a step also takes in what is left to tune in later ones.
        if own := self._ask(path, release=release)["releases"]:
            return as_data({"outcome": "still_there", **own[0], "release_calls": calls[release]})
        if not (base := next((name for name in others if name in calls), None)):
            raise ToolError("No other labelled release has the finding, so there is none to compare with.")
        went = self._ask("releases/comparison", base=base, target=release)["went"]
        outcome = "mended" if any(one["id"] == finding_id for one in went) else "too_few_calls"
        return as_data({"outcome": outcome, "release": release, "compared_with": base, **saved})

    def check_release(self, release: Release, agent: Agent = None, environment: Environment = None) -> Json:
        """Say whether a deployed release made things worse: new findings, or a higher input cost per call.

        Each agent and model is compared with its own release before. The `outcome` is `pass`, `fail`, or `too_few` if
        more calls are needed to rule out chance.
        """
        return as_data(self._ask("releases/verdict", target=release, agent=agent, environment=environment))

    def resolve_finding(self, finding_id: FindingId) -> Json:
        """Mark a finding resolved for the whole team, once its fix is deployed. It reopens if it comes back."""
        return as_data(answers.listed_finding(self._ask(f"findings/{finding_id}/resolve", method="POST")))

    def reopen_finding(self, finding_id: FindingId) -> Json:
        """Open a finding again, as when it was resolved by mistake."""
        return as_data(answers.listed_finding(self._ask(f"findings/{finding_id}/reopen", method="POST")))

    def _ask(self, path: str, **parameters: Any) -> Json:
        try:
            return self._api.ask(path, Json, **parameters)
        except RequestFailed as error:
            raise ToolError(str(error)) from None
