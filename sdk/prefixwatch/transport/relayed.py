"""Recognises the calls that a proxy reports, so that no other way in reports them again."""

import hashlib
import os


def project_mark(hash_key: bytes) -> str:
    """The same for all of a project's DSNs, and of no use to anyone else who sees it."""
    return hashlib.blake2b(key=hash_key, digest_size=8, person=b"project mark").hexdigest()


def leads_to_proxy(url: str) -> bool:
    """To the local one. Ignores the scheme, which the hooks cannot tell for a WebSocket."""
    proxy = os.environ.get("PREFIXWATCH_PROXY", "").partition("://")[2].rstrip("/")
    return bool(proxy) and f"{url.partition('://')[2]}/".startswith(f"{proxy}/")
