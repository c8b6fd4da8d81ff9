"""Compiled code kept in the user's cache folder. An entry that is damaged or cannot be written is only a miss."""

import hashlib
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST = hashlib.sha256().digest_size


def key_of(*parts: object) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def digest_of(sources: Iterable[Path]) -> str:
    """Take it when the files are imported: an upgrade may change them under an open process."""
    return key_of(*(path.read_bytes() for path in sorted(sources)))


def read(key: str) -> bytes | None:
    try:
        stored = (user_cache_path("feasym") / key).read_bytes()
    except OSError:
        return None
    return stored[_DIGEST:] if stored[:_DIGEST] == _checksum(key, stored[_DIGEST:]) else None


def write(key: str, content: bytes) -> None:
    folder = user_cache_path("feasym")
    draft = folder / f"{secrets.token_hex(8)}.part"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(key, content) + content)
            draft.replace(folder / key)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
