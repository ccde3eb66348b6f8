"""What the filtered pages share: reading the filters, links that keep them, and what to show when there is no call."""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, wraps
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse

from dashboard import filters
from dashboard.buckets import Buckets, local_buckets, time_of, trend_edges
from dashboard.filters import FilterError, ReversedDates, Selection
from dashboard.pages.colours import provider_colours
from dashboard.pages.views.health import show_welcome
from dashboard.teams.access import Role, TeamRequest, View, project_view
from ingest import queries
from ingest.models import Project
from ingest.queries import NOTHING, FindingRow, Scope, breakdown, extents, plans_held, release_times


@dataclass
class Page:
    request: TeamRequest
    project: Project
    selection: Selection
    extent: range
    """The hours from the project's first call to its last."""

    @cached_property
    def scope(self) -> Scope:
        return self.selection.scope(self.project.pk)

    @cached_property
    def hours(self) -> range:
        return charted_hours(self.selection, self.extent)

    @cached_property
    def buckets(self) -> Buckets:
        return local_buckets(self.hours)

    @cached_property
    def coarse_buckets(self) -> Buckets:
        return local_buckets(self.hours, coarse=True)

    @cached_property
    def release_times(self) -> dict[str, datetime]:
        return release_times(self.project.pk, *(self.scope.filters.get(name, ()) for name in ("environment", "agent")))

    @cached_property
    def new_releases(self) -> list[tuple[datetime, str]]:
        start, end = time_of(self.hours.start), time_of(self.hours.stop)
        return self.new_among(self.release_times, queries.first_releases_of_findings(self.project.pk, start, end))

    def new_among(self, times: Mapping[str, datetime], suspects: Container[str]) -> list[tuple[datetime, str]]:
        """The releases first seen in the period, with that time. Suspects come first, and then the busiest."""
        start, end = time_of(self.hours.start), time_of(self.hours.stop)
        calls = {release: one.calls for (release,), one in breakdown(self.scope, "release", only=["calls"]).items()}
        new = [(time, name) for name, time in times.items() if start <= time < end and name in calls]
        return sorted(new, key=lambda pair: (pair[1] not in suspects, -calls[pair[1]]))

    @cached_property
    def provider_colours(self) -> dict[str, str]:
        return provider_colours(self.project)

    @cached_property
    def unpriced_providers(self) -> list[str]:
        """Those with the most unpriced calls first."""
        found = breakdown(self.scope, "provider", only=["unpriced"])
        counts = {provider: figures.unpriced for (provider,), figures in found.items() if figures.unpriced > NOTHING}
        return sorted(counts, key=lambda provider: (-counts[provider], provider))

    def add_details(self, rows: Sequence[FindingRow]) -> None:
        queries.add_details(self.scope, rows, trend_edges(self.hours))

    def url(self, name: str, *arguments: int) -> str:
        return reverse(f"pages:{name}", args=[self.project.pk, *arguments])

    def calls_in(self, selection: Selection) -> float:
        found = breakdown(selection.scope(self.project.pk), only=["calls"])
        return sum(figures.calls for figures in found.values())

    def render(self, template: str, **context: object) -> HttpResponse:
        shared = {"page": self, "selection": self.selection, "filter_query": self.selection.query()}
        return render(self.request, f"pages/{template}.html", shared | context)

    def render_without_calls(self, title: str) -> HttpResponse:
        """Says where the calls are, if these filters have any at all."""
        all_time = self.selection.over("all")
        return self.render(
            "no_calls",
            title=title,
            elsewhere=self.calls_in(all_time),
            all_time=all_time,
            everything=all_time.without(*all_time.filters),
            first=time_of(self.extent.start),
            last=time_of(self.extent.stop - 1),
        )


def charted_hours(selection: Selection, with_calls: range) -> range:
    """The period, with an open end brought in to where the calls are. Never empty."""
    hours = selection.scope(0).hours
    start = hours.start if selection.start else min(with_calls.start, hours.stop - 1)
    return range(start, hours.stop if selection.end else max(with_calls.stop, start + 1))


def explains_bad_filters(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def guarded(request: TeamRequest, *arguments: Any, **named: Any) -> HttpResponse:
        try:
            return view(request, *arguments, **named)
        except FilterError as error:
            mended = error.mended(request.GET)
            context = {
                "error": str(error),
                "layout": "project.html" if hasattr(request, "project") else "team.html",
                "is_reversed": isinstance(error, ReversedDates),
                "mended": mended.urlencode(safe=":()") if mended != request.GET else "",
            }
            return render(request, "pages/bad_filter.html", context, status=400)

    return guarded


def filtered_page(view: Callable[..., HttpResponse]) -> View:
    """Hands the view a Page. A project that has had no call yet is shown how to send one instead."""

    @project_view(Role.VIEWER)
    @explains_bad_filters
    @wraps(view)
    def with_page(request: TeamRequest, project: Project, **arguments: int) -> HttpResponse:
        page = Page(request, project, filters.parse(request.GET), extents([project.pk]).get(project.pk, range(0)))
        with plans_held():
            return view(page, **arguments) if page.extent or arguments else show_welcome(request, project)

    return with_page
