"""In team mode the releases' SQLite data is restored into PostgreSQL, which is the move from one to the other."""

import gzip
import json
import shlex
import stat
from collections import Counter, defaultdict
from zipfile import ZipFile

import msgspec
import pytest
from django.core.management import CommandError, call_command

from tests.server.release import RELEASES
from tests.support.docs import examples
from tests.support.server import ServedProject, Server
from tests.support.services import own_storage

EARLIEST = min(RELEASES.iterdir())


def rows_in(path):
    with ZipFile(path) as archive:
        members = [name for name in archive.namelist() if "/" in name]
        rows = [(name.partition("/")[0], row) for name in members for row in msgspec.msgpack.decode(archive.read(name))]
    return Counter((table, json.dumps(row, sort_keys=True, default=repr)) for table, row in rows)


def documented(verb, file):
    [line] = [
        line
        for block in examples("docs/deployment.md", "sh")
        for line in block.splitlines()
        if line.startswith(f"prefixwatch-server {verb} ")
    ]
    return [str(file) if word.endswith(".zip") else word for word in shlex.split(line, comments=True)[1:]]


@pytest.fixture(scope="module", params=sorted(RELEASES.iterdir()), ids=lambda folder: folder.name)
def restored(request, tmp_path_factory):
    with own_storage() as storage:
        server = Server(tmp_path_factory.mktemp("restored") / "data", **storage)
        server.release = request.param
        server.run(*documented("restore", request.param / "backup.zip"))
        yield server


def test_a_backup_restores_every_row_of_every_table(restored, tmp_path):
    first, second, copy = tmp_path / "first.zip", tmp_path / "second.zip", Server(tmp_path / "copy")
    restored.run(*documented("backup", first))
    copy.skip_first_migration()
    copy.run("migrate")  # as docker-compose.yml does before anything else
    copy.run("restore", str(first))
    copy.run("backup", str(second))

    assert rows_in(first) == rows_in(second)
    counts = [Counter(table for table, _ in rows_in(path)) for path in (restored.release / "backup.zip", second)]
    assert (upgraded(counts[0], EARLIEST) if restored.release == EARLIEST else counts[0]) <= counts[1]
    assert {"auth_user", "teams_membership", "alerts_rule_channels", "reports_mailing", "ingest_indexentry"} <= set(
        counts[1]
    )
    assert stat.S_IMODE(first.stat().st_mode) == 0o600
    assert (copy.data_dir / "secret_key").read_bytes() == ZipFile(restored.release / "backup.zip").read("secret_key")


def upgraded(counts, release):
    """The index has a new name, and the replay has replaced the rollups of savings that were estimated call by call."""
    columns = json.loads(ZipFile(release / "backup.zip").read("manifest.json"))["columns"]
    rows = defaultdict(list)
    for table, row in rows_in(release / "backup.zip"):
        rows[table].append(dict(zip(columns[table], json.loads(row), strict=True)))
    estimates = {row["id"] for row in rows["ingest_finding"] if row["kind"] == "opportunity"}
    counts["ingest_findingrollup"] -= sum(row["finding_id"] in estimates for row in rows["ingest_findingrollup"])
    counts["ingest_indexentry"] += counts.pop("ingest_link", 0)
    return counts


def as_far_as(old, new):
    """Without the fields that were added since, at any depth."""
    if isinstance(old, dict):
        return {name: as_far_as(old[name], new[name]) for name in old}
    return [as_far_as(*pair) for pair in zip(old, new, strict=True)] if isinstance(old, list) else new


def test_the_data_and_a_batch_of_every_release_are_still_read(restored, tmp_path):
    expected = json.loads(gzip.decompress((restored.release / "expected.json.gz").read_bytes()))
    with restored:
        project = ServedProject(restored, **expected["keys"])
        for result, stored in zip(project.results(), expected["stored"], strict=True):
            stored["findings"] = [one for one in stored["findings"] if one["kind"] != "opportunity"]  # now in the plan
            assert as_far_as(stored, result) == stored
        for query, figures in expected.get("figures", {}).items():
            answer = json.loads(restored.request(f"/api/v1/figures?period=all{query}", project.read_token)[1])
            assert as_far_as(figures, answer) == pytest.approx(figures, abs=1e-6)

        assert restored.request("/api/v1/batches", project.key, (restored.release / "batch.gz").read_bytes())[0] == 202

        judged = {one["id"]: [one["parent"], one["verdict"], one["cause"]] for one in project.results()}
        assert {name: judged[name] for name in expected["batch"]} == expected["batch"]
        assert restored.request("/api/v1/report.json", project.read_token)[0] == 200
        assert restored.create_project().dsn.endswith("/3")  # 2 was deleted, and its DSN must not come back to life


@pytest.mark.django_db
def test_restore_refuses_what_would_lose_data_and_says_why(project, tmp_path, settings):
    def refusal(path, *options):
        with pytest.raises(CommandError) as raised:
            call_command("restore", str(path), *options)
        return str(raised.value)

    def edited(**changes):
        with ZipFile(good) as source, ZipFile(tmp_path / "edited.zip", "w") as target:
            target.writestr("secret_key", source.read("secret_key"))
            target.writestr("manifest.json", json.dumps(json.loads(source.read("manifest.json")) | changes))
        return tmp_path / "edited.zip"

    good, key = EARLIEST / "backup.zip", settings.SECRET_KEY_FILE.read_text()
    (tmp_path / "cut.zip").write_bytes(good.read_bytes()[:-100])
    assert "in use" in refusal(good)
    assert "cannot be read as a backup" in refusal(tmp_path / "cut.zip")
    assert "cannot be read as a backup" in refusal(tmp_path / "missing.zip")
    assert "neither unpacked nor packed again" in refusal(tmp_path)
    assert "later release" in refusal(edited(version=2))
    assert "later release" in refusal(edited(migrations=[["ingest", "9999_unheard_of"]]))
    assert settings.SECRET_KEY_FILE.read_text() == key
    settings.SECRET_KEY_FILE = None  # as when the environment gives the key
    assert "PREFIXWATCH_SECRET_KEY is not the backup's" in refusal(good)
    assert "in use" in refusal(good, "--new-secret-key")
