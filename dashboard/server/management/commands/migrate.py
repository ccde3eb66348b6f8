from typing import Any

from django.core.management.commands import migrate
from django.db import connection, transaction

from dashboard.server.management.base import ServerCommand


class Command(ServerCommand, migrate.Command):
    """All or nothing. Django notes a migration only after committing it, and a kill in between stops every start."""

    def handle(self, *args: Any, **options: Any) -> None:
        with connection.constraint_checks_disabled(), transaction.atomic():
            super().handle(*args, **options)
