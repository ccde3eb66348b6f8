import gzip

from prefixwatch.transport.dsn import parse_dsn
from prefixwatch.transport.upload import upload
from tests.hooks.sdks import MARKER


def stored_without_marker(collector, project, release):
    """Passes what was sent on to a real server, checks that neither holds MARKER, and gives the release's results."""
    for _, headers, body in collector.attempts:
        assert MARKER.encode() not in headers.encode() + gzip.decompress(body)
        upload(parse_dsn(project.dsn), body, 30)
    results = [result for result in project.results() if result["release"] == release]
    assert MARKER not in str(results)
    assert MARKER.encode() not in project.server.stored_bytes()
    return results
