"""The backup file: a first line, frames, and the SHA-256 of all that.

A frame is its length in four bytes, then zlib-compressed MessagePack. The first holds the header. Each later one
holds a table's name and some of its records, with their values in the order of that format's columns.
"""

import os
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import IO, Annotated, Any

import msgspec
from msgspec import msgpack

from onward.care import Advance
from onward.errors import Error
from onward.store.base import Layout, Records

FIRST_LINE = b"Onward backup\n"
DIGEST_BYTES = 32
MAX_FRAME_BYTES = 256 * 1_048_576
BLOCK_BYTES = 1_048_576


class Header(msgspec.Struct):
    format: Annotated[int, msgspec.Meta(ge=1)]
    taken_at: Annotated[int, msgspec.Meta(ge=0, le=2**55)]


@contextmanager
def writing(path: Path, header: Header, *, overwrite: bool) -> Iterator[Callable[[str, Records], None]]:
    """Yields a function that adds records. The file gets its name only once it is whole and on disk."""
    digest = sha256(FIRST_LINE)
    with _naming_failures(path):
        # mkstemp makes it readable by its owner alone.
        descriptor, partial = tempfile.mkstemp(".partial", f"{path.name[:100]}.", path.parent)

    def add_frame(value: object) -> None:
        frame = zlib.compress(msgpack.encode(value), 1)
        with _naming_failures(path):
            for part in (len(frame).to_bytes(4), frame):
                digest.update(part)
                file.write(part)

    try:
        with _naming_failures(path), open(descriptor, "wb") as file:
            file.write(FIRST_LINE)
            add_frame(header)
            yield lambda table, records: add_frame((table, list(map(tuple, records))))
            file.write(digest.digest())
            file.flush()
            os.fsync(file.fileno())
            if not overwrite:
                path.touch(0o600, exist_ok=False)  # takes the name, or fails if it was taken meanwhile
            os.replace(partial, path)
            _sync_folder(path.parent)
    finally:
        Path(partial).unlink(missing_ok=True)


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror}. Name a file in a writable folder with room.") from error


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Archive:
    """A backup that is open for reading. Nothing in it is believed before `check`."""

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._file, self._path = file, path
        self.size = os.fstat(file.fileno()).st_size - len(FIRST_LINE) - DIGEST_BYTES  # of its frames
        if file.read(len(FIRST_LINE)) != FIRST_LINE:
            raise Error(f"{path} is not an Onward backup. Name a file that `onward backup` wrote, as it wrote it.")

    def check(self, advance: Advance) -> Header:
        digest = sha256(FIRST_LINE)
        for start in range(0, self.size, BLOCK_BYTES):
            block = self._file.read(min(BLOCK_BYTES, self.size - start))
            digest.update(block)
            advance(len(block))
        if self._file.read(DIGEST_BYTES) != digest.digest():
            raise self.damaged("it was cut short or changed")
        self._file.seek(len(FIRST_LINE))
        header: Header = self._decode(self._next_frame(), Header)
        return header

    def chunks(self, layouts: dict[str, Layout], advance: Advance) -> Iterator[tuple[Layout, Records]]:
        """The records, each of the types that its table wants."""
        position = len(FIRST_LINE)
        while self._file.tell() < len(FIRST_LINE) + self.size:
            name, records = self._decode(self._next_frame(), tuple[str, msgspec.Raw])
            if name not in layouts:
                raise self.damaged(f"its format has no table {name!r}")
            kinds = tuple(layouts[name].columns.values())
            yield layouts[name], self._decode(records, list[tuple[kinds]])  # type: ignore[valid-type]
            advance(self._file.tell() - position)
            position = self._file.tell()

    def damaged(self, how: str) -> Error:
        return Error(f"{self._path} is damaged: {how}. Nothing was restored. Use another copy, or an earlier backup.")

    def _next_frame(self) -> bytes:
        length = min(int.from_bytes(self._file.read(4)), MAX_FRAME_BYTES)
        try:
            return zlib.decompressobj().decompress(self._file.read(length), MAX_FRAME_BYTES)
        except zlib.error as error:
            raise self.damaged(str(error)) from None

    def _decode(self, frame: bytes | msgspec.Raw, kind: Any) -> Any:
        try:
            return msgpack.decode(frame, type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise self.damaged(str(error)) from None
