"""The files that can be downloaded: a report in four formats, and the calls behind it in two."""

from collections.abc import Callable, Iterator
from datetime import datetime

from django.http import HttpResponse, StreamingHttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.text import slugify

from dashboard.filters import Selection
from dashboard.reports.formats import calls, csv_file, html_file, json_file, xlsx_file
from dashboard.reports.report import Report, build_report
from dashboard.reports.streams import Stream
from ingest.models import Project
from ingest.queries import Scope

FEW_CALLS = 1000
MEDIA_TYPES = {
    "csv": "text/csv",
    "html": "text/html",
    "json": "application/json",
    "jsonl": "application/x-ndjson",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
REPORT_WRITERS: dict[str, Callable[[Report], bytes]] = {
    "xlsx": xlsx_file.write,
    "csv": csv_file.write,
    "html": html_file.write,
    "json": json_file.write,
}
CALL_WRITERS: dict[str, Callable[[Scope], Iterator[bytes]]] = {"csv": calls.as_csv, "jsonl": calls.as_json_lines}


def report_download(project: Project, selection: Selection, extension: str) -> HttpResponse:
    content = REPORT_WRITERS[extension](build_report(project, selection))
    return HttpResponse(content, headers=_headers(project, selection, "report", extension))


def calls_download(project: Project, selection: Selection, extension: str) -> StreamingHttpResponse:
    """Raises OverQuota. A few calls go out in one piece, which holds no thread, and so are never refused."""
    scope, headers = selection.scope(project.pk), _headers(project, selection, "requests", extension)
    chunks = CALL_WRITERS[extension](scope)
    is_large = scope.calls()[FEW_CALLS:].exists()
    return StreamingHttpResponse(Stream(project.pk, chunks) if is_large else [b"".join(chunks)], headers=headers)


def file_name(project: Project, selection: Selection, subject: str, extension: str) -> str:
    """Only letters, digits and hyphens of the project's name, in any script."""
    first, last = (
        _off_the_hour(selection.start) or selection.first_day,
        _off_the_hour(selection.end) or selection.last_day,
    )
    days = (first or "start", "to", last or timezone.localdate())
    words = ("prefixwatch", slugify(project.name, allow_unicode=True)[:40], subject, *map(str, days))
    return f"{'-'.join(filter(None, words))}.{extension}"


def _off_the_hour(end: datetime | None) -> str:
    """In a zone such as India's, a date alone would name other bounds than were summed."""
    return f"{local:%Y-%m-%dT%H%M}" if end and (local := timezone.localtime(end)).minute else ""


def _headers(project: Project, selection: Selection, subject: str, extension: str) -> dict[str, str | None]:
    disposition = content_disposition_header(True, file_name(project, selection, subject, extension))
    charset = "; charset=utf-8" if MEDIA_TYPES[extension].startswith("text/") else ""
    return {"Content-Type": MEDIA_TYPES[extension] + charset, "Content-Disposition": disposition}
