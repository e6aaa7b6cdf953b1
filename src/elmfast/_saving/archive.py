"""The container: an uncompressed .npz of two byte arrays. Each further member would cost as much as a prediction."""

import os
import secrets
import shutil
import struct
import zipfile
import zlib
from io import BufferedReader
from pathlib import Path

import numpy as np

from elmfast._memory import fits_in_memory
from elmfast._types import Array

MOST_HEADER_BYTES = 1 << 24

# A zip member's own header: the signature, then the lengths of the name and the extra field that precede its bytes.
_MEMBER_START = struct.Struct("<4s22xHH")
_NPY_START = struct.Struct("<8sH")
_END_RECORD = struct.Struct("<4s8xI6x")  # the signature and the directory's size
_MOST_DIRECTORY_BYTES = 1 << 12


def write_archive(path: str | os.PathLike[str], header: bytes, data: Array) -> None:
    """A reader sees the old file or the new one, also after a crash."""
    target = Path(path).resolve()
    draft = target.with_name(f".elmfast-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            np.savez(file, header=np.frombuffer(header, np.uint8), data=data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def _read_member(file: BufferedReader, member: zipfile.ZipInfo, file_size: int) -> Array:
    name, size = member.filename, member.file_size
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} is compressed, which the format does not allow")
    if not 0 <= member.header_offset <= file_size - size - _MEMBER_START.size:
        raise ValueError(f"{name} claims more bytes than the file has")
    if not fits_in_memory(size):
        raise ValueError(f"{name} takes {size / 1e9:,.1f} GB, more than this process may use")
    file.seek(member.header_offset)
    signature, name_length, extra_length = _MEMBER_START.unpack(file.read(_MEMBER_START.size))
    file.seek(name_length + extra_length, os.SEEK_CUR)
    content = np.empty(size, np.uint8)
    if signature != b"PK\3\4" or file.readinto(content.data) != size:
        raise ValueError(f"{name} is damaged")
    # The header holds the data's checksum.
    if name == "header.npy" and zlib.crc32(content.data) != member.CRC:
        raise ValueError(f"{name} is damaged: its checksum does not match")
    magic, length = _NPY_START.unpack_from(content.data)
    start = _NPY_START.size + length
    description = b"{'descr': '|u1', 'fortran_order': False, 'shape': (%d,), }" % (size - start)
    if magic != b"\x93NUMPY\1\0" or start % 16 or content[_NPY_START.size : start].tobytes().rstrip() != description:
        raise ValueError(f"{name} is not an array of bytes")
    return content[start:]


def read_archive(path: str | os.PathLike[str]) -> tuple[bytes, Array]:
    """The header and the data. Nothing is allocated beyond the file's own size."""
    with open(os.fspath(path), "rb") as file:
        file_size = file.seek(0, os.SEEK_END)
        file.seek(max(0, file_size - _END_RECORD.size))
        signature, directory_size = _END_RECORD.unpack(file.read().ljust(_END_RECORD.size))
        if signature != b"PK\5\6":
            raise ValueError("it is not an .npz archive, or it was cut short")
        if directory_size > _MOST_DIRECTORY_BYTES:
            raise ValueError("it is not an elmfast model: it has too many members")
        members = {member.filename: member for member in zipfile.ZipFile(file).infolist()}
        if members.keys() != {"header.npy", "data.npy"}:
            raise ValueError(f"it is not an elmfast model: its members are {sorted(members)}")
        if members["header.npy"].file_size > MOST_HEADER_BYTES:
            raise ValueError(f"its header is larger than {MOST_HEADER_BYTES:,} bytes")
        header = _read_member(file, members["header.npy"], file_size)
        return header.tobytes(), _read_member(file, members["data.npy"], file_size)
