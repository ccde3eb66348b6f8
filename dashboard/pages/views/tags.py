"""The page that ranks the values of a tag."""

import re

from django.http import HttpResponse

from dashboard import filters
from dashboard.pages.frame import Page, filtered_page
from dashboard.pages.views.breakdowns import Row
from ingest import queries
from prefixwatch.schema.tags import MAX_TAG_KEY

_VALUES_A_PAGE, _KEYS_SHOWN = 25, 50
_TITLES = {"spend": "Total spend", "avoidable": "Avoidable spend", "calls": "Calls"}
_FIGURES = (
    *queries.SPEND_FIGURES, "input_tokens", "read_tokens", "breaks", "lost_tokens", "avoidable_usd", "estimated_usd",
    "unpriced_tokens",
)  # fmt: skip


@filtered_page
def show_tags(page: Page) -> HttpResponse:
    query, keys = page.request.GET, queries.tag_keys(page.project.pk, _KEYS_SHOWN + 1)
    key = next(iter((*filters.labels(query, "key", MAX_TAG_KEY), *keys)), "")
    if ":" in key:
        raise filters.FilterError("`key` is a tag's key, which holds no colon.")
    sort, search = filters.one_of(query, "sort", list(_TITLES)), filters.text(query, "find")
    number = int(asked) if re.fullmatch(r"[1-9][0-9]{0,5}", asked := query.get("page", "")) else 1
    if not (totals := queries.breakdown(page.scope, only=_FIGURES).get(())):
        return page.render_without_calls("Tags")
    end = number * _VALUES_A_PAGE
    ranked = queries.ranked_values(page.scope, key, queries.TAG_ORDERS[sort], end + 1, search)
    start = min(end - 1, max(len(ranked) - 1, 0)) // _VALUES_A_PAGE * _VALUES_A_PAGE  # past the end, the last page
    figures = queries.figures_by_value(page.scope, key, ranked[start:end], _FIGURES)
    return page.render(
        "tags",
        totals=totals,
        key=key,
        keys=[(one, page.selection.query(key=one, sort=sort)) for one in keys[:_KEYS_SHOWN]],
        more_keys=keys[_KEYS_SHOWN:],
        sort=sort,
        sorts=[(one, title, page.selection.query(key=key, sort=one, find=search)) for one, title in _TITLES.items()],
        search=search,
        rows=[Row(value, sums, page.selection.tagged(key, value)) for value, sums in figures.items()],
        total=Row("All calls", totals, page.selection),
        start=start,
        previous=start // _VALUES_A_PAGE,
        next=number + 1 if ranked[end:] else None,
    )
