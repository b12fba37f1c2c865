"""Loads a backup into an empty database. It is one transaction, so no server sees the work before it is on hold."""

import os
from contextlib import AsyncExitStack
from pathlib import Path

import msgspec

from onward.care import Progress, unmigrated_store
from onward.care.archive import Archive
from onward.care.walking import count_rows, walk
from onward.engine.committer import ONWARD
from onward.engine.loading import load
from onward.errors import Error
from onward.rules.ledger import Batch, Gone, Ledger, Missing
from onward.rules.recovery.context import want_context
from onward.rules.recovery.model import Workflow
from onward.rules.recovery.review import hold_for_review
from onward.settings import Settings
from onward.store.base import FORMAT_VERSION, Conflict, Store, Transaction
from onward.store.sqlite import layouts
from onward.store.tables import Writes
from onward.wire.base import stamp

UNFINISHED = "status NOT IN ('completed', 'cancelled')"
REVIEW_BATCH = 50  # each is scored, from a checkpoint that may be large


class Restored(msgspec.Struct):
    database: str
    taken_at: str
    workflows: int
    on_hold: int


async def restore(settings: Settings, path: Path, progress: Progress, *, hold: bool = True) -> Restored:
    if not path.is_file():
        raise Error(f"{path} is not a regular file. A backup is read twice, so save it to disk first.")
    async with AsyncExitStack() as stack:
        archive = Archive(stack.enter_context(path.open("rb")), path)
        with progress("Checking", archive.size) as advance:
            header = archive.check(advance)
        if header.format > FORMAT_VERSION:
            raise Error(f"{path} has format {header.format}, and this Onward reads up to {FORMAT_VERSION}. Upgrade it.")
        store = await stack.enter_async_context(unmigrated_store(settings, create=True))
        _require_empty(store, await store.format_version(store))
        try:
            async with store.transaction(long=True) as transaction:
                _require_empty(store, await store.apply_migrations(transaction, header.format))
                with progress("Restoring", archive.size) as advance:
                    for layout, records in archive.chunks(await layouts(header.format), advance):
                        await transaction.load(layout, records)
                await store.apply_migrations(transaction)
                on_hold = await _hold_unfinished(transaction, settings, header.taken_at, progress) if hold else 0
                workflows = await count_rows(transaction, ["workflows"])
        except OverflowError:
            raise archive.damaged("it holds a number that no database can store") from None
        except Conflict as conflict:
            raise Error(f"Nothing was restored: {conflict}. Is something else using {store.description}?") from None
        return Restored(store.description, stamp(header.taken_at), workflows, on_hold)


def _require_empty(store: Store, format_found: int) -> None:
    if format_found:
        raise Error(
            f"Nothing was restored: {store.description} already holds Onward's tables. "
            "Name a new SQLite file or an empty PostgreSQL database, and start no server on it until this is done."
        )


async def _hold_unfinished(transaction: Transaction, settings: Settings, taken_at: int, progress: Progress) -> int:
    layout, now, on_hold = (await layouts(FORMAT_VERSION))["workflows"], await transaction.clock(), 0
    with progress("Holding", await count_rows(transaction, [f"workflows WHERE {UNFINISHED}"])) as advance:
        async for records in walk(transaction, layout._replace(columns={"id": str, "body": str}), only=UNFINISHED):
            for start in range(0, len(records), REVIEW_BATCH):
                batch = Batch(settings, os.urandom, embedded=True)
                batch.now = now
                bodies = [body for _, body in records[start : start + REVIEW_BATCH]]
                try:
                    workflows = [msgspec.json.decode(body, type=Workflow) for body in bodies]
                    await _review(transaction, batch, workflows, taken_at)
                except (msgspec.DecodeError, RecursionError, Gone) as error:
                    raise Error(
                        f"Nothing was restored: the database was damaged before this backup ({error}). Use an earlier "
                        "one, or restore with --no-hold, start no server, and run `onward verify` to find the damage."
                    ) from None
                await transaction.write(Writes(batch, shard=0))
                on_hold += sum(workflow.status != "dead_letter" for workflow in workflows)
                advance(len(bodies))
    return on_hold


async def _review(transaction: Transaction, batch: Batch, workflows: list[Workflow], taken_at: int) -> None:
    batch.stored.update(((Workflow, workflow.key()), workflow) for workflow in workflows)
    while True:
        ledger = Ledger(batch, ONWARD)
        try:
            want_context(ledger, workflows)
            for workflow in workflows:
                hold_for_review(ledger, workflow, taken_at)
            return ledger.keep()
        except Missing as missing:
            await load(transaction, batch, set(missing.slots), set(missing.prefixes))
