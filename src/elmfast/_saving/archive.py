"""The container: an uncompressed .npz of two byte arrays, the header and the data.

Every format has these two members, so every release can read a file's version.
"""

import errno
import os
import shutil
import time
import zipfile
from contextlib import suppress
from io import BufferedReader, FileIO
from pathlib import Path
from uuid import uuid4

import numpy as np
from numpy.lib import format as npy

from elmfast._invariants import require
from elmfast._memory import fits_in_memory, gigabytes
from elmfast._types import Array

MOST_HEADER_BYTES = 1 << 24
_MOST_DIRECTORY_BYTES = 1 << 17
_REPLACE_ATTEMPTS, _SECONDS_BETWEEN_ATTEMPTS = 40, 0.05


def _copy_access(source: Path, draft: Path) -> None:
    """The owner, the group, the mode and any access list, as far as this user may set them."""
    status = source.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.chown(draft, owner, group)
    with suppress(OSError):  # some network drives have no modes
        shutil.copystat(source, draft)
        os.utime(draft)
        if draft.stat().st_gid != status.st_gid:  # then the new group gets only what everybody has
            draft.chmod(status.st_mode & 0o707 | (status.st_mode & 0o007) << 3)


def _replace(draft: Path, target: Path) -> None:
    """Windows refuses while either file is open. A reader or a virus scanner soon lets go, so this waits for it."""
    for _ in range(_REPLACE_ATTEMPTS):
        with suppress(PermissionError):
            return os.replace(draft, target)
        time.sleep(_SECONDS_BETWEEN_ATTEMPTS)
    raise OSError(errno.EACCES, "Nothing was saved, because the file is open in a program or is write-protected")


def write_archive(path: str | os.PathLike[str], header: bytes, data: Array) -> None:
    """A reader sees the old file or the new one, also after a crash."""
    target = Path(path).resolve()
    draft = target.with_name(f".elmfast-{uuid4().hex}.tmp")
    # A model holds training rows, so the draft is never open to more people than the file that it becomes.
    mode = 0o600 if (replaces := target.exists()) else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            np.savez(file, header=np.frombuffer(header, np.uint8), data=data)
            file.flush()
            os.fsync(file.fileno())
        # The only mode on Windows is read-only, and a draft with that mode could not be deleted.
        if replaces and os.name == "posix":
            _copy_access(target, draft)
        _replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


class _Reader(BufferedReader):
    """zipfile reads its whole directory at once and makes an object of each entry, so that read must be limited."""

    limit: float = _MOST_DIRECTORY_BYTES

    def read(self, size: int | None = -1) -> bytes:
        require((size or 0) <= self.limit, "it is not an elmfast model: it has too many members")
        return super().read(size)


def _read_member(archive: zipfile.ZipFile, name: str, file_size: int) -> Array:
    """zipfile checks the member's CRC as its last byte is read."""
    size = (entry := archive.getinfo(name)).file_size
    require(entry.compress_type == zipfile.ZIP_STORED, f"{name} is compressed, which the format does not allow")
    require(0 <= entry.header_offset <= file_size - size, f"{name} claims more bytes than the file has")
    require(fits_in_memory(size), f"{name} takes {gigabytes(size)}, more than this process may use")
    with archive.open(name) as member:
        # NumPy allocates the shape that an array claims, so the claim is checked first.
        version, (shape, _, dtype) = npy.read_magic(member), npy.read_array_header_1_0(member)
        require((version, shape, dtype) == ((1, 0), (size - member.tell(),), "u1"), f"{name} is not an array of bytes")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


def read_archive(path: str | os.PathLike[str]) -> tuple[bytes, Array]:
    """The header and the data. Nothing is allocated beyond the file's own size."""
    with _Reader(FileIO(os.fspath(path))) as file:
        require(zipfile.is_zipfile(file), "it is not an .npz archive, or it was cut short")
        archive, file.limit = zipfile.ZipFile(file), np.inf
        names, file_size = sorted(archive.namelist()), os.fstat(file.fileno()).st_size
        require(names == ["data.npy", "header.npy"], f"it is not an elmfast model: its members are {names[:10]}")
        too_large = f"its header is larger than {MOST_HEADER_BYTES:,} bytes"
        require(archive.getinfo("header.npy").file_size <= MOST_HEADER_BYTES, too_large)
        return _read_member(archive, "header.npy", file_size).tobytes(), _read_member(archive, "data.npy", file_size)
