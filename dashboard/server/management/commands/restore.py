import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from django.conf import settings
from django.core.management.base import CommandError, CommandParser

from dashboard.server import backups
from dashboard.server.management.base import ServerCommand


class Command(ServerCommand):
    help = "Fill an empty database, SQLite or PostgreSQL, from a backup of either. Stop the server first."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("file", type=Path)
        parser.add_argument("--new-secret-key", action="store_true", help="do not carry on with the backup's")

    def handle(self, *args: Any, file: Path, new_secret_key: bool, **options: Any) -> None:
        try:
            secret_key = backups.secret_key_in(file)
            adopting = secret_key != settings.SECRET_KEY and not new_secret_key
            if adopting and settings.SECRET_KEY_FILE is None:
                raise CommandError(
                    f"PREFIXWATCH_SECRET_KEY is not the backup's. Set it to what `unzip -p {file} secret_key` prints, "
                    "or pass --new-secret-key, which signs everybody out and hides the present DSNs from the pages."
                )
            backups.restore(file, settings.SECRET_KEY_FILE if adopting else None)
        except (OSError, BadZipFile, KeyError, zlib.error) as error:
            advice = "Give the whole zip file as `backup` wrote it, neither unpacked nor packed again"
            raise CommandError(f"{file} cannot be read as a backup: {error}. {advice}.") from None
        self.stdout.write(f"Restored from {file}.")
