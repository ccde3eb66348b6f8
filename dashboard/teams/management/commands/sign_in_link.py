from typing import Any

from django.contrib.auth.models import User
from django.core.management.base import CommandError, CommandParser

from dashboard.server.management.base import ServerCommand
from dashboard.teams.forms.people import EmailField
from dashboard.teams.management.arguments import cleaned, link_for, open_data
from dashboard.teams.operations import DEMO_USERNAME


class Command(ServerCommand):
    help = "Print a link that signs someone in once, within a day, and lets them choose a new password."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("email", nargs="?", help="leave it out for the demo's owner, who starts without one")

    def handle(self, *args: Any, email: str | None, **options: Any) -> None:
        wanted = {"email": cleaned(EmailField(), email, "The email address")} if email else {"username": DEMO_USERNAME}
        open_data(self)
        if user := User.objects.filter(**wanted).first():
            self.stdout.write(link_for(user, self))
        elif not email:
            raise CommandError("No demo has run on this data, so give an email address.")
        elif User.objects.filter(username=DEMO_USERNAME).exists():
            raise CommandError(f"No account has the address {email}. For the demo's owner, leave the address out.")
        else:
            raise CommandError(f"No account has the address {email}. `add_owner` makes one.")
