"""The real settings, with a data folder that is thrown away."""

import atexit
import os
import shutil
import tempfile

os.environ["PREFIXWATCH_DATA_DIR"] = _data_dir = tempfile.mkdtemp(prefix="prefixwatch-test-")
atexit.register(shutil.rmtree, _data_dir, ignore_errors=True)
os.environ.setdefault("TEST_RUN_DIR", _data_dir)  # the workers inherit it, and so share it
# Tests must never touch the database or the broker of a server that the shell is set up for.
os.environ["DATABASE_URL"] = os.environ.get("TEST_DATABASE_URL", "")
os.environ["REDIS_URL"] = ""
os.environ.pop("PREFIXWATCH_URL", None)

from dashboard.settings import *  # noqa: E402, F403

if not os.environ["DATABASE_URL"]:
    # A file, since threads would share one connection to a database in memory, and so each other's transactions.
    _database = DATABASES["default"]  # noqa: F405
    _database["TEST"] = {"NAME": f"{_data_dir}/test.sqlite3"}
    _database["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
WHITENOISE_AUTOREFRESH = True  # or each new test client would list every static file
