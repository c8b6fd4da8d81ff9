"""The arrays of an .npz file, read only once their sizes are known to be true and within a limit."""

import math
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

from numpy.lib import format as npy

from feasym.symbolic.errors import ModelError

MAX_BYTES = 8 * 2**30
_BEST_DEFLATION = 1032
# What zipfile and NumPy raise on bytes that were changed or lost.
_DAMAGE = (
    ValueError,
    OSError,
    EOFError,
    RuntimeError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)


class DamagedError(ModelError):
    """The file is not a whole archive of plain arrays."""


def read_arrays(path: Path) -> dict[str, Any]:
    """An `OSError` means that the file could not be opened."""
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                size = sum(member.file_size for member in members)
                if size > _BEST_DEFLATION * path.stat().st_size:
                    raise zipfile.BadZipFile
                if size <= MAX_BYTES:
                    return {member.filename.removesuffix(".npy"): _array(archive, member) for member in members}
        except _DAMAGE:
            raise DamagedError("it is cut off or damaged, or is not an .npz file of numbers; save it again.") from None
        except MemoryError:
            raise ModelError("its arrays do not fit the free memory; open it on a larger machine.") from None
    raise ModelError(f"its arrays take more than {MAX_BYTES // 2**30} GB; save a smaller part.")


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Any:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile
    with archive.open(member) as file:
        header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, _, dtype = header(file)
        if file.tell() + math.prod(shape) * max(dtype.itemsize, 1) != member.file_size:
            raise zipfile.BadZipFile
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)
