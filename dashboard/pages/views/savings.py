from django.core.paginator import Paginator
from django.http import HttpResponse

from dashboard import filters
from dashboard.pages.frame import Page, filtered_page
from dashboard.pages.prompt_drawing import draw_prompt
from dashboard.pages.savings import PLACE_PARAMETERS, Place, Savings, place_of
from dashboard.pages.what_if import choices_for, compare_ttls
from ingest import queries
from ingest.models import Finding
from prefixwatch.schema.causes import POLICY_CAUSES, TEXT_CAUSES, TTL_CAUSES
from prefixwatch.wording.steps import agent_of

_STEPS_A_PAGE, _MOST_AGENTS = 40, 40


@filtered_page
def show_savings(page: Page) -> HttpResponse:
    totals = queries.totals(page.scope)
    if not totals.calls:
        return page.render_without_calls("Savings")
    savings = Savings(page)
    fixed = [
        row.figures.finding_usd
        for row in savings.findings
        if row.finding.kind == Finding.Kind.LOSS and row.finding.status == Finding.Status.FIXED
    ]
    unplanned = totals.avoidable_usd - savings.plan.avoidable_usd - sum(fixed)
    return page.render(
        "savings",
        totals=totals,
        savings=savings,
        plan=savings.plan,
        fixes=queries.fix_rows(page.scope),
        has_fixed=any(row.finding.status == Finding.Status.FIXED for row in savings.findings),
        listed=Paginator(savings.rows, _STEPS_A_PAGE).get_page(page.request.GET.get("page")),
        agents=[
            (one, savings.what_if_url(one), savings.saving_at(place_of(one)))
            for one in savings.plan.agents[:_MOST_AGENTS]
        ],
        expected=sum(row.finding.status == Finding.Status.EXPECTED for row in savings.findings),
        unplanned_usd=unplanned if unplanned > totals.avoidable_usd / 100 else 0,
    )


@filtered_page
def show_step(page: Page) -> HttpResponse:
    savings, place, cause = Savings(page), _place(page), filters.text(page.request.GET, "cause")
    if not (row := savings.row_for(place, cause)):
        return page.render("not_in_plan", section="pages:savings", missing="step")
    agent = agent_of(row.step, savings.plan)
    moves_text = any(other.step.cause in TEXT_CAUSES for other in savings.rows_at(place))
    is_of_layout = cause in (*POLICY_CAUSES, *TEXT_CAUSES)
    losses = [one for one in row.findings if one.finding != row.own_finding]
    page.add_details(losses)
    return page.render(
        "step",
        section="pages:savings",
        savings=savings,
        row=row,
        step=row.step,
        agent=agent,
        agent_saving=savings.saving_at(place),
        share_of_agent=row.step.saving_usd / agent.spent_usd,
        drawing=is_of_layout and draw_prompt(agent, moves_text=moves_text),
        ttls=cause in TTL_CAUSES and compare_ttls(agent, savings),
        choices=is_of_layout and choices_for(agent, savings),
        what_if_url=savings.what_if_url(agent),
        finding=row.own_finding,
        losses=losses,
        calls_query=page.selection.narrowed(environment=place[0], agent=place[1], provider=place[2]).query(),
    )


@filtered_page
def show_what_if(page: Page) -> HttpResponse:
    savings, place = Savings(page), _place(page)
    if not (agent := next((one for one in savings.plan.agents if place_of(one) == place), None)):
        return page.render("not_in_plan", section="pages:savings", missing="agent")
    return page.render(
        "what_if",
        section="pages:savings",
        savings=savings,
        agent=agent,
        rows=savings.rows_at(place),
        ttls=compare_ttls(agent, savings),
        choices=choices_for(agent, savings),
    )


def _place(page: Page) -> Place:
    environment, agent, provider = ("".join(filters.labels(page.request.GET, name)[-1:]) for name in PLACE_PARAMETERS)
    return environment, agent, provider
