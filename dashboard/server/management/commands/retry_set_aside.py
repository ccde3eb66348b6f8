from typing import Any

from dashboard.server.management.base import ServerCommand
from ingest.models import Project
from ingest.processing import inbox


class Command(ServerCommand):
    help = "Analyse again the batches that kept failing, as after an upgrade."

    def handle(self, *args: Any, **options: Any) -> None:
        self.stdout.write(f"Batches put back: {sum(map(inbox.retry_dead_lettered, Project.objects.all()))}")
