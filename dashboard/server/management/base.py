from django.core.checks import Tags
from django.core.management import BaseCommand


class ServerCommand(BaseCommand):
    """Django's other checks are of the code, and would load every page and the API. `check` still runs them."""

    requires_system_checks = [Tags.database]
