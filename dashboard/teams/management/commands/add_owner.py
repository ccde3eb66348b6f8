from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandParser
from django.db import transaction

from dashboard.server.management.base import ServerCommand
from dashboard.teams import operations
from dashboard.teams.forms.people import EmailField
from dashboard.teams.management.arguments import add_team_option, chosen_team, cleaned, link_for, open_data
from dashboard.teams.models import Role


class Command(ServerCommand):
    help = "Make someone a team's owner, with an account if they have none, and print a single-use sign-in link."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("email")
        add_team_option(parser)

    def handle(self, *args: Any, email: str, team: str | None, **options: Any) -> None:
        email = cleaned(EmailField(), email, "The email address")
        open_data(self)
        with transaction.atomic():
            owned = chosen_team(team)
            user = User.objects.filter(email=email).first() or operations.create_user(email)
            owned.memberships.update_or_create(user=user, defaults={"role": Role.OWNER})
            url = link_for(user, self)
        self.stdout.write(f"{email} owns {owned.name}. This link signs them in once, within a day:\n{url}")
