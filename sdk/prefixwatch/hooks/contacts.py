"""Hashes the labels that may tell who a user is, where the application did not choose to send them."""

import hashlib
import re

from prefixwatch.schema.fingerprint import HASH_SIZE

_CONTACT = re.compile(r"\w@[\w-]{1,63}\.\w|\+\d{7}")


def hashed(label: str, hash_key: bytes) -> str:
    keyed = hashlib.blake2b(label.encode(errors="replace"), key=hash_key, digest_size=HASH_SIZE, person=b"end user")
    return f"#{keyed.hexdigest()}"


def without_contact(conversation: str, hash_key: bytes) -> str:
    """For an id that nobody chose to send. Bots often keep a thread under its user's address or number."""
    return hashed(conversation, hash_key) if hash_key and _CONTACT.search(conversation) else conversation
