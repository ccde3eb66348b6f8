import json
from typing import Any

from django.core.management.base import CommandParser
from django.db import transaction

from dashboard.server.management.base import ServerCommand
from dashboard.teams import operations
from dashboard.teams.forms.projects import NameForm
from dashboard.teams.management.arguments import add_team_option, chosen_team, cleaned, open_data
from ingest import keys
from ingest.models import Key


class Command(ServerCommand):
    help = "Make a project, and print its ingest key, DSN, read token and write token."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("name")
        add_team_option(parser)
        parser.add_argument("--json", action="store_true", dest="as_json", help="print one JSON object")

    def handle(self, *args: Any, name: str, team: str | None, as_json: bool, **options: Any) -> None:
        name = cleaned(NameForm.base_fields["name"], name, "The name")
        open_data(self)
        with transaction.atomic():
            owners = chosen_team(team)
            project, key = operations.add_project(owners, name)
            _, read_token = keys.issue(project, Key.Kind.READ, "Default")
            _, write_token = keys.issue(project, Key.Kind.WRITE, "Default")
        dsn = keys.dsn(project, key)
        if as_json:
            self.stdout.write(
                json.dumps({"key": key, "dsn": dsn, "read_token": read_token, "write_token": write_token})
            )
            return
        self.stdout.write(f"Made {name} in {owners.name}.\n")
        self.stdout.write(f"  DSN:         {dsn}\n  Ingest key:  {key}\n  Read token:  {read_token}")
        self.stdout.write(f"  Write token: {write_token}")
        if not owners.memberships.exists():
            self.stdout.write(f"The team has no owner yet: prefixwatch-server add_owner EMAIL --team {owners.pk}")
