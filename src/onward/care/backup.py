"""Copies one snapshot of the database into a file, without upgrading it first."""

from pathlib import Path

import msgspec

from onward.care import Progress, existing_store
from onward.care.archive import FIRST_LINE, Header, writing
from onward.care.walking import count_rows, walk
from onward.errors import Error
from onward.settings import Settings
from onward.store.sqlite import layouts
from onward.wire.base import stamp

LEFT_OUT = ("sign_ins",)  # a browser that has signed out since must not be signed in again


class BackedUp(msgspec.Struct):
    database: str
    taken_at: str
    workflows: int
    rows: int
    size_bytes: int


async def backup(settings: Settings, path: Path, progress: Progress, *, overwrite: bool = False) -> BackedUp:
    _require_free(path, overwrite)
    async with existing_store(settings, any_format=True) as store, store.snapshot() as reader:
        header = Header(await store.format_version(reader), store.estimated_clock())
        tables = {name: layout for name, layout in (await layouts(header.format)).items() if name not in LEFT_OUT}
        workflows, rows = await count_rows(reader, ["workflows"]), await count_rows(reader, tables)
        with writing(path, header, overwrite=overwrite) as add, progress("Backing up", rows) as advance:
            copied = 0
            for layout in tables.values():
                async for records in walk(reader, layout):
                    add(layout.name, records)
                    copied += len(records)
                    advance(len(records))
            if copied != rows:
                raise Error(f"No backup was written: {copied} of {rows} rows could be read. Run `onward verify`.")
    return BackedUp(store.description, stamp(header.taken_at), workflows, rows, path.stat().st_size)


def _require_free(path: Path, overwrite: bool) -> None:
    if str(path) == "-":
        raise Error("A backup cannot go to standard output, where it could be cut short unseen. Name a file.")
    if not path.exists():
        return
    if not overwrite:
        raise Error(f"{path} exists, and was left as it is. Name a new file, or add --overwrite.")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(FIRST_LINE)) in (FIRST_LINE, b""):
                return
    # It might be the database itself.
    raise Error(f"{path} is not a backup, so --overwrite will not replace it. Name another file.")
