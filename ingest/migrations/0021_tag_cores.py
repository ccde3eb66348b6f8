from collections import defaultdict
from functools import reduce
from operator import xor
from typing import Any

from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor

_MOST_CORE_VALUES = 100
_UNCHECKED: dict[str, Any] = {
    "db_constraint": False,
    "db_index": False,
    "on_delete": models.DO_NOTHING,
    "related_name": "+",
}
_CORE_TAGS = f"""SELECT m.project_id, m.tag_set, m.tag_id FROM ingest_tag t
    JOIN (SELECT project_id, key FROM ingest_tag GROUP BY project_id, key HAVING COUNT(*) <= {_MOST_CORE_VALUES}) k
        ON (k.project_id, k.key) = (t.project_id, t.key)
    JOIN ingest_tagsetmember m ON (m.project_id, m.tag_id) = (t.project_id, t.id)"""


def cluster(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """SQLite otherwise keeps the table twice: by row id, and in the index of its primary key."""
    if editor.connection.vendor == "sqlite":
        with editor.connection.cursor() as cursor:
            cursor.execute("SELECT sql FROM sqlite_master WHERE type = 'table' AND name = 'ingest_tagcoremember'")
            [(statement,)] = cursor.fetchall()
        editor.execute("DROP TABLE ingest_tagcoremember")
        editor.execute(f"{statement} WITHOUT ROWID")


def sum_up_cores(apps: Apps, editor: BaseDatabaseSchemaEditor) -> None:
    """From the rollups of their sets, which also hold the calls that retention has removed."""
    with editor.connection.cursor() as cursor:
        cursor.execute(_CORE_TAGS)
        tags_of = defaultdict(list)
        for project_id, tag_set, tag in cursor.fetchall():
            tags_of[project_id, tag_set].append(tag)
        cores = {place: reduce(xor, tags) for place, tags in tags_of.items() if len(tags) > 1}
        members = list({(place[0], tag, core) for place, core in cores.items() for tag in tags_of[place]})
        cursor.executemany(
            "INSERT INTO ingest_tagcoremember (project_id, tag_id, tag_set) VALUES (%s, %s, %s)", members
        )
        cursor.execute("CREATE TEMPORARY TABLE cores (of_project BIGINT, tag_set BIGINT, core BIGINT)")
        cursor.executemany("INSERT INTO cores VALUES (%s, %s, %s)", [(*place, core) for place, core in cores.items()])
        for name, further in (("TagTrafficRollup", ""), ("TagFindingRollup", ", finding_id")):
            meta, rest = apps.get_model("ingest", name)._meta, f"series_id, capability{further}"
            sums = [field.name for field in meta.fields if isinstance(field, models.FloatField)]
            for span in (1, 24):
                cursor.execute(
                    f"""INSERT INTO {meta.db_table} (project_id, owner, span, hour, {rest}, {", ".join(sums)})
                    SELECT project_id, core, {span}, hour / {span} * {span}, {rest},
                        {", ".join(f"SUM({column})" for column in sums)}
                    FROM cores JOIN {meta.db_table} ON (project_id, owner) = (of_project, tag_set)
                    GROUP BY project_id, core, hour / {span} * {span}, {rest}"""
                )
        cursor.execute("DROP TABLE cores")


class Migration(migrations.Migration):
    dependencies = [("ingest", "0020_estimated_bills")]
    operations = [
        migrations.CreateModel(
            "TagCoreMember",
            [
                ("pk", models.CompositePrimaryKey("project_id", "tag_id", "tag_set", serialize=False)),
                ("project", models.ForeignKey(to="ingest.project", **_UNCHECKED)),
                ("tag", models.ForeignKey(to="ingest.tag", **_UNCHECKED)),
                ("tag_set", models.BigIntegerField()),
            ],
        ),
        migrations.RunPython(cluster),
        migrations.RunPython(sum_up_cores),
    ]
