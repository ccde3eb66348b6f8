"""Every setting comes from the environment; docs/deployment.md lists them."""

import gc
import json
import re
import secrets
import sqlite3
from pathlib import Path
from urllib.parse import urlsplit

from environ import Env
from filelock import FileLock

from dashboard import env

# At the usual pace, collecting takes a quarter of a start, and three times as long as reading a month's ledgers.
gc.set_threshold(50_000)

PACKAGE_DIR = Path(__file__).parent
DATA_DIR = Path(env.text("PREFIXWATCH_DATA_DIR", "~/.local/share/prefixwatch")).expanduser().resolve()
DATA_DIR.mkdir(mode=0o700, parents=True, exist_ok=True)


def _generated_secret_key(path: Path) -> str:
    with FileLock(DATA_DIR / "secret_key.lock"):
        if not path.exists() or not path.stat().st_size:
            path.touch(mode=0o600)
            path.write_text(secrets.token_urlsafe(50))
        return path.read_text().strip()


SECRET_KEY = env.text("PREFIXWATCH_SECRET_KEY")
SECRET_KEY_FILE = None if SECRET_KEY else DATA_DIR / "secret_key"
if SECRET_KEY_FILE:
    SECRET_KEY = _generated_secret_key(SECRET_KEY_FILE)
DEBUG = False

# Where people and agents reach the server. It goes into DSNs, invitations and alerts.
SERVED_URL_FILE = DATA_DIR / "url"  # `serve` notes its address here, for commands that run beside it
_served_url = SERVED_URL_FILE.read_text() if SERVED_URL_FILE.exists() else ""
PREFIXWATCH_URL = (env.text("PREFIXWATCH_URL") or _served_url or "http://127.0.0.1:8000").rstrip("/")
if not (_origin := re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?", PREFIXWATCH_URL)):
    raise SystemExit("PREFIXWATCH_URL must be like https://prefixwatch.example.com, with a scheme and without a path.")
ALLOWED_HOSTS = [_origin[1].lower(), "localhost", "127.0.0.1", "[::1]"]
ALLOWED_HOSTS += env.items("PREFIXWATCH_ALLOWED_HOSTS")

# The server speaks no TLS itself, so an https address means a proxy. Without one, X-Forwarded-* could be anybody's.
_behind_tls = env.text("PREFIXWATCH_URL").startswith("https://")
PROXY_COUNT = env.number("PREFIXWATCH_PROXY_COUNT", int(_behind_tls))
SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https") if PROXY_COUNT or _behind_tls else None
SECURE_SSL_REDIRECT = SECURE_HSTS_INCLUDE_SUBDOMAINS = _behind_tls
SECURE_SSL_HOST = urlsplit(PREFIXWATCH_URL).netloc
SECURE_REDIRECT_EXEMPT = [r"^api/"]  # by then the key has been sent, and clients rightly follow no redirect
SECURE_HSTS_SECONDS = 365 * 24 * 3600 if _behind_tls else 0
SILENCED_SYSTEM_CHECKS = ["security.W021"]  # HSTS preloading binds a whole domain, which only its owner can decide

INSTALLED_APPS = [
    "dashboard.server",
    "dashboard.submissions",
    "dashboard.teams",
    "dashboard.pages",
    "dashboard.alerts",
    "dashboard.reports",
    "ingest",
    "ninja",
    "allauth",
    "allauth.account",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
    "django_htmx",
    "django.forms",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
]
MIDDLEWARE = [
    "dashboard.server.probes.middleware",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "dashboard.submissions.repeats.middleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "dashboard.teams.time_zone.middleware",
    "dashboard.pages.panels.middleware",
]
ROOT_URLCONF = "dashboard.urls"
NINJA_PAGINATION_MAX_LIMIT = 500
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [PACKAGE_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "dashboard.teams.access.context",
                "dashboard.sample.loading.context",
            ],
        },
    }
]
FORM_RENDERER = "django.forms.renderers.TemplatesSetting"  # so that templates/django/forms takes the place of Django's
TIME_ZONE = "UTC"
USE_I18N = False
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

STATIC_URL = "/static/"
STATICFILES_DIRS = [PACKAGE_DIR / "static"]
WHITENOISE_USE_FINDERS = True  # straight from the installed packages, so that there is no collectstatic step

if env.text("DATABASE_URL"):
    DATABASES = {"default": Env.db_url_config(env.text("DATABASE_URL"))}
else:
    (_database_file := DATA_DIR / "prefixwatch.sqlite3").touch(mode=0o600)  # the folder may be open to others
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": _database_file}}
DATABASES["default"] |= {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}
if DATABASES["default"]["ENGINE"] == "django.db.backends.sqlite3":
    if sqlite3.sqlite_version_info < (3, 35):  # for RETURNING and MATERIALIZED
        raise SystemExit(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Prefixwatch needs 3.35 or later. "
            "Use another build of Python, or set DATABASE_URL to a PostgreSQL."
        )
    DATABASES["default"]["OPTIONS"] = {
        # secure_delete, so that deleted prompt text does not linger in free pages.
        "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON;"
        "PRAGMA wal_autocheckpoint=16000; PRAGMA journal_size_limit=100000000",
        "transaction_mode": "IMMEDIATE",  # a deferred write fails at once when it meets another
        "timeout": 20,
    }
else:
    DATABASES["default"]["CONN_MAX_AGE"] = 60  # one that a failover left read-only still passes the health check
    DATABASES["default"]["OPTIONS"] = {
        "connect_timeout": 5,
        # Or a query waits up to two hours for a database whose machine died.
        "keepalives_idle": 30,
        "keepalives_interval": 10,
        "keepalives_count": 3,
        "tcp_user_timeout": 60_000,
        **DATABASES["default"].get("OPTIONS", {}),
    }

CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "script-src": ["'self'"],
        # The hash of nothing: Plotly adds an empty <style> and then fills it by script.
        "style-src": ["'self'", "'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='"],
        "style-src-attr": ["'unsafe-inline'"],
        "img-src": ["'self'", "data:", "blob:"],
        "object-src": ["'none'"],
        "base-uri": ["'none'"],
        "frame-ancestors": ["'none'"],
    }
}

# Browsers share cookies between the ports of a host, so these have names of their own.
SESSION_COOKIE_NAME = "prefixwatch_session"
CSRF_COOKIE_NAME = "prefixwatch_csrf"
SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = _behind_tls
CSRF_TRUSTED_ORIGINS = ["{0.scheme}://{0.netloc}".format(urlsplit(PREFIXWATCH_URL))]
# Sign-in attempts are counted here, so every process must see it and no flood may push a count out.
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "cache",
        "OPTIONS": {"MAX_ENTRIES": 100_000},
    }
}
AUTHENTICATION_BACKENDS = ["allauth.account.auth_backends.AuthenticationBackend"]
LOGIN_URL = "account_login"
LOGIN_REDIRECT_URL = "teams:home"
ACCOUNT_ADAPTER = "dashboard.teams.adapters.AccountAdapter"
ACCOUNT_LOGIN_METHODS = {"email"}
ACCOUNT_SIGNUP_FIELDS = ["email*", "password1*"]
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_EMAIL_UNKNOWN_ACCOUNTS = False
ACCOUNT_EMAIL_SUBJECT_PREFIX = ""
ACCOUNT_SESSION_REMEMBER = True
ACCOUNT_DEFAULT_HTTP_PROTOCOL = urlsplit(PREFIXWATCH_URL).scheme
ALLAUTH_TRUSTED_PROXY_COUNT = PROXY_COUNT
PASSWORD_RESET_TIMEOUT = 3600
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]
SOCIALACCOUNT_ADAPTER = "dashboard.teams.adapters.SingleSignOnAdapter"
if _issuer := env.text("PREFIXWATCH_OIDC_ISSUER").rstrip("/"):
    _identity_provider = {
        "provider_id": "sso",
        "name": env.text("PREFIXWATCH_OIDC_NAME", "single sign-on"),
        "client_id": env.required("PREFIXWATCH_OIDC_CLIENT_ID"),
        "secret": env.required("PREFIXWATCH_OIDC_CLIENT_SECRET"),
        "settings": {"server_url": _issuer, "oauth_pkce_enabled": True},
    }
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [_identity_provider]}}

MAIL_CONFIGURED = bool(env.text("PREFIXWATCH_EMAIL_URL"))
if MAIL_CONFIGURED:
    vars().update(Env.email_url_config(env.text("PREFIXWATCH_EMAIL_URL")))
DEFAULT_FROM_EMAIL = env.text("PREFIXWATCH_EMAIL_FROM") or f"Prefixwatch <prefixwatch@{ALLOWED_HOSTS[0]}>"
EMAIL_TIMEOUT = 10

# Celery's docs write `CERT_NONE`, but only `none` is read by the cache too.
REDIS_URL = re.sub(r"(?<=ssl_cert_reqs=)CERT_([A-Z]+)", lambda found: found[1].lower(), env.text("REDIS_URL"))
if REDIS_URL and not REDIS_URL.startswith(("redis://", "rediss://")):
    raise SystemExit("REDIS_URL must be like redis://host:6379/0, or start with rediss:// for TLS.")
CELERY_BROKER_URL = REDIS_URL or "memory://localhost"
CELERY_BROKER_TRANSPORT_OPTIONS: dict[str, float] = {"polling_interval": 0.1}
# Which projects have a wake-up in the queue. It lives and is lost together with the queue.
CACHES["wakeups"] = {"BACKEND": "django.core.cache.backends.locmem.LocMemCache", "OPTIONS": {"MAX_ENTRIES": 100_000}}
if REDIS_URL:
    CACHES["wakeups"] = {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": REDIS_URL,
        "KEY_PREFIX": "wakeup",
        "OPTIONS": {"socket_connect_timeout": 1, "socket_timeout": 1, "serializer": json},  # not pickle
    }
    CELERY_BROKER_TRANSPORT_OPTIONS = {
        "socket_connect_timeout": 1,
        "socket_timeout": 5,
        "ack_emulation": False,  # a worker whose acknowledgement timed out would never take another message
    }
# Or Celery would accept any certificate. What the address says still wins.
CELERY_BROKER_USE_SSL = REDIS_URL.startswith("rediss://") and {"ssl_cert_reqs": "required"}
CELERY_BROKER_CONNECTION_MAX_RETRIES = None
CELERY_DB_REUSE_MAX = 100_000  # or Celery reconnects for every task; dashboard.celery drops a broken connection
CELERY_WORKER_PREFETCH_MULTIPLIER = 1
CELERY_BEAT_SCHEDULER = "dashboard.server.scheduler:Scheduler"
CELERY_TASK_IGNORE_RESULT = True
CELERY_TASK_PUBLISH_RETRY = False  # a message is only a wake-up, and a sweep finds what a lost one left
CELERY_WORKER_HIJACK_ROOT_LOGGER = False
CELERY_WORKER_ENABLE_REMOTE_CONTROL = False
# Analysis has a queue to itself, so that deliveries, reports and retention never hold it up.
CELERY_TASK_DEFAULT_QUEUE = "background"
CELERY_TASK_ROUTES = {"ingest.tasks.drain": {"queue": "analysis"}, "ingest.tasks.sweep": {"queue": "analysis"}}
# Beat dates the expiry and a worker judges it, so a short one would let two clocks that differ stop these altogether.
_expiring = {"options": {"expires": 60}}
CELERY_BEAT_SCHEDULE = {
    "sessions": {"task": "dashboard.teams.tasks.forget_expired", "schedule": 3600},
    # Without Redis, no wake-up from the web process reaches analysis.
    "sweep": {"task": "ingest.tasks.sweep", "schedule": 2 if REDIS_URL else 0.5, **_expiring},
    "tidy": {"task": "ingest.tasks.tidy", "schedule": 30, **_expiring},
    "mail-reports": {"task": "dashboard.reports.tasks.mail_reports", "schedule": 30, **_expiring},
}

ALERT_SETTLE_SECONDS = env.number("PREFIXWATCH_ALERT_SETTLE_SECONDS", 15.0)
WEBHOOK_ALLOW = env.items("PREFIXWATCH_WEBHOOK_ALLOW")
# Alerts have a queue too, so that a long report never makes one late.
CELERY_TASK_ROUTES |= {f"dashboard.alerts.tasks.{name}": {"queue": "alerts"} for name in ("evaluate", "deliver")}
CELERY_BEAT_SCHEDULE |= {
    f"alerts-{name}": {"task": f"dashboard.alerts.tasks.{name}", "schedule": every, **_expiring}
    for name, every in (
        ("evaluate", min(5, max(0.5, ALERT_SETTLE_SECONDS / 3))),
        ("deliver", 2),
        ("run_retention", 600),
    )
}

PREFIXWATCH_MAX_CALLS_PER_MINUTE = env.number("PREFIXWATCH_MAX_CALLS_PER_MINUTE", 600_000)
PREFIXWATCH_MAX_BACKLOG = env.number("PREFIXWATCH_MAX_BACKLOG", 250_000)
CLIENT_TIMEOUT = env.number("PREFIXWATCH_CLIENT_TIMEOUT", 30)
PREFIXWATCH_METRICS_TOKEN = env.text("PREFIXWATCH_METRICS_TOKEN")
PREFIXWATCH_HEARTBEAT_FILE = env.text("PREFIXWATCH_HEARTBEAT_FILE")

_log_level = env.choice("PREFIXWATCH_LOG_LEVEL", "warning", ("error", "warning", "info", "debug"))
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "filters": {"routes": {"()": "dashboard.server.logs.RoutesForPaths"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "plain", "filters": ["routes"]}},
    "loggers": {"django.request": {"level": "ERROR"}},  # or one client with a revoked key fills the log
    "root": {"handlers": ["console"], "level": _log_level.upper()},
}
