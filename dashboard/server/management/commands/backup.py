from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser

from dashboard.server import backups
from dashboard.server.management.base import ServerCommand


class Command(ServerCommand):
    help = "Write all data and the secret key to one file. The server may go on running."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)

    def handle(self, *args: Any, file: Path, **options: Any) -> None:
        try:
            backups.back_up(file)
        except (CommandError, OSError) as error:
            raise CommandError(f"No backup was written to {file}. {error}") from None
        self.stdout.write(f"Backed up to {file}. It holds the secret key, so keep it private.")
