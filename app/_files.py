"""Files that are written whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from feasym.symbolic.errors import ModelError


@contextmanager
def atomic(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    with _draft(path) as (draft, target):
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


def require_writable(path: Path) -> None:
    """Refuse before long work what `atomic` would refuse after it."""
    with _draft(path) as (draft, _):
        draft.touch(exist_ok=False)


@contextmanager
def _draft(path: Path) -> Iterator[tuple[Path, Path]]:
    """A hidden name that is removed afterwards, and the file that `path` stands for."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(6)}.part")
    try:
        if target.exists() and not target.is_file():
            raise ModelError(f"{path}: it is a folder or a device; give the name of a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        yield draft, target
    except OSError as error:
        raise ModelError(f"{path}: cannot write it ({error.strerror}); choose another place.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
