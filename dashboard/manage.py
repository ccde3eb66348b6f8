"""`prefixwatch-server`, and `manage.py` in a checkout."""

import gc
import os
import signal
import sys

from django.core.management import execute_from_command_line
from django.db import OperationalError


def main() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "dashboard.settings"
    try:
        execute_from_command_line(["prefixwatch-server", *sys.argv[1:]])
    except OperationalError as error:
        sys.exit(f"The database cannot be used: {error}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        gc.freeze()  # or Python spends a third of a short command on collecting what the exit frees anyway
