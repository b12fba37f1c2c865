"""Removes old finished workflows, each whole in one transaction, and then the files that nothing refers to."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import msgspec

from onward.care import Progress, existing_store
from onward.care.dossier import WorkflowDossier
from onward.care.ownership import tags_of
from onward.care.walking import CHUNK_BYTES, split, walk
from onward.engine.loading import lock
from onward.errors import Error
from onward.rules.handoff.model import Journal, Revision, Transfer
from onward.rules.ledger import Batch, Key, Row
from onward.rules.recovery.artifacts import STORED_HERE
from onward.rules.recovery.model import FINAL, Artifact, Name, Workflow
from onward.settings import Settings
from onward.store.base import FORMAT_VERSION, Conflict, Layout, Reader, Store, Transaction, marks
from onward.store.sqlite import layouts
from onward.store.tables import TABLES, Writes
from onward.wire.base import SECOND, stamp

T = TypeVar("T")

BATCH_ROWS, ROWS_PER_WORKFLOW = 5000, 25  # so a batch has 200 workflows at most
EXAMPLES = 10
# `work_names` is not here: a name outlives its workflow, and the id joins it, so that neither starts work again.
GO_WITH_IT = (*(TABLES[kind].name for kind in WorkflowDossier.parts), "replays")
OLD = "w.status IN ('completed', 'cancelled') AND w.updated_at < ?"


class Pruned(msgspec.Struct):
    database: str
    removed: bool  # False for a preview
    ended_before: str
    workflows: int = 0
    examples: list[str] = []
    kept_for_handoffs: int = 0
    files: int = 0
    file_bytes: int = 0


async def prune(settings: Settings, older_than_seconds: int, progress: Progress, *, remove: bool = False) -> Pruned:
    async with existing_store(settings) as store:
        async with store.transaction() as transaction:
            cutoff = max(0, await transaction.clock() - older_than_seconds * SECOND)
        pruning = Pruning(store, settings, await layouts(FORMAT_VERSION), cutoff, remove=remove)
        try:
            await pruning.find_live_handoffs()
            await pruning.prune_workflows(progress)
            await pruning.prune_files(progress)
        except (msgspec.DecodeError, RecursionError) as error:
            raise Error(f"Pruning stopped at a damaged row ({error}). Run `onward verify`.") from None
        return pruning.result


class Pruning:
    def __init__(self, store: Store, settings: Settings, known: dict[str, Layout], cutoff: int, *, remove: bool):
        self._store, self._settings, self._layouts, self._cutoff = store, settings, known, cutoff
        self._cited: set[str] = set()  # ids of workflows, and digests of files
        self.result = Pruned(store.description, remove, stamp(cutoff))

    async def find_live_handoffs(self) -> None:
        """A handoff copies the facts that it cites, but its receiver may still need the work itself and its files."""
        async for journals in self._rows(Journal, self._layouts["journals"], only="head > 0"):
            heads = {(each.scope_id, each.head): each.workflow_id for each in journals if each.workflow_id}
            for transfer in await _select(self._store, Transfer, list(heads)):
                if _is_live(transfer):
                    workflow_id = heads[transfer.key()]
                    (revision,) = await _select(self._store, Revision, [transfer.key()])
                    artifacts = await _select(self._store, Artifact, [(workflow_id,)])
                    self._cited |= {workflow_id, *(each.view.sha256 for each in artifacts)}
                    self._cited |= {probe.value for probe in revision.fingerprint if probe.kind == "artifact"}

    async def prune_workflows(self, progress: Progress) -> None:
        ((total,),) = await self._store.scan(f"SELECT count(*) FROM workflows w WHERE {OLD}", self._cutoff)
        by_age, result = self._layouts["workflows"]._replace(key=("created_at", "id")), self.result
        with progress("Workflows", total) as advance:
            for status in sorted(FINAL):
                async for found in self._rows(Workflow, by_age, only=f"status = '{status}'", through=(self._cutoff,)):
                    old = [workflow for workflow in found if workflow.updated_at < self._cutoff]
                    doomed = [workflow for workflow in old if workflow.id not in self._cited]
                    result.kept_for_handoffs += len(old) - len(doomed)
                    for batch in _batches(doomed, list(map(_rows_in, doomed)), BATCH_ROWS):
                        gone = await self._commit(partial(self._remove_workflows, batch)) if result.removed else batch
                        result.workflows += len(gone)
                        result.examples += [each.name or each.id for each in gone[: EXAMPLES - len(result.examples)]]
                        advance(len(batch))

    async def _remove_workflows(self, workflows: list[Workflow], transaction: Transaction) -> list[Workflow]:
        """One that a server has locked just now is left for the next run."""
        batch = Batch(self._settings, os.urandom, embedded=True)
        await lock(transaction, batch, [(Workflow, workflow.key()) for workflow in workflows])
        locked = [row for row in batch.stored.values() if isinstance(row, Workflow)]
        for row in [*locked, *(tag for workflow in locked for tag in tags_of(workflow))]:
            batch.stored[type(row), row.key()], batch.changed[type(row), row.key()] = row, None
        batch.appended += [Name(workflow.id, workflow.scope_id, workflow.id) for workflow in locked]
        if ids := [workflow.id for workflow in locked]:
            await transaction.write(Writes(batch, shard=0))  # first: triggers guard a workflow's history until it goes
            for table in GO_WITH_IT:
                await transaction.fetch(f"DELETE FROM {table} WHERE workflow_id IN ({marks(ids)})", *ids)
        return locked

    async def prune_files(self, progress: Progress) -> None:
        ((total,),) = await self._store.scan("SELECT count(*) FROM files")
        lengths = self._layouts["files"]._replace(columns={"sha256": str, "octet_length(content)": int})
        with progress("Files", total) as advance:
            async for records in walk(self._store, lengths):
                sizes = {digest: size for digest, size in records if digest not in self._cited}
                unused = await self._unreferenced(self._store, list(sizes))
                for batch in _batches(unused, [sizes[digest] for digest in unused], 16 * CHUNK_BYTES):
                    gone = await self._commit(partial(self._remove_files, batch)) if self.result.removed else batch
                    self.result.files += len(gone)
                    self.result.file_bytes += sum(sizes[digest] for digest in gone)
                advance(len(records))

    async def _remove_files(self, digests: list[str], transaction: Transaction) -> list[str]:
        """Attaching locks the file's row even if it exists. So once the rows are ours, every attachment shows."""
        if not (digests := await self._unreferenced(transaction, digests)):
            return []
        gone = await transaction.fetch(
            f"DELETE FROM files WHERE sha256 IN ({marks(digests)}) RETURNING sha256", *digests
        )
        if await self._unreferenced(transaction, digests) != digests:
            raise Conflict("a file was attached again")
        return [digest for (digest,) in gone]

    async def _unreferenced(self, reader: Reader, digests: list[str]) -> list[str]:
        if not digests:
            return []
        values: list[Any] = [STORED_HERE + digest for digest in digests]
        sql = f"SELECT DISTINCT storage_key FROM artifacts a WHERE storage_key IN ({marks(digests)})"
        if not self.result.removed:  # a preview overlooks the workflows that would be gone by now
            sql += f" AND NOT EXISTS (SELECT 1 FROM workflows w WHERE w.id = a.workflow_id AND {OLD})"
            values.append(self._cutoff)
        used = {key for (key,) in await reader.fetch(sql, *values)}
        return [digest for digest in digests if STORED_HERE + digest not in used]

    async def _commit(self, change: Callable[[Transaction], Awaitable[T]]) -> T:
        for _ in range(10):
            began = time.monotonic()
            try:
                async with self._store.transaction(long=True) as transaction:
                    return await change(transaction)
            except Conflict:
                continue
            finally:
                await asyncio.sleep(min(time.monotonic() - began, 1))  # servers get at least half of the time
        raise Error("Pruning stopped: other writers kept getting there first. Run it again to finish.")

    async def _rows(self, kind: type[Row], layout: Layout, **bounds: Any) -> AsyncIterator[list[Any]]:
        async for records in walk(self._store, layout, **bounds):
            yield [TABLES[kind].row([record[list(layout.columns).index("body")]]) for record in records]


def _is_live(transfer: Transfer) -> bool:
    """It waits for an answer, or for the outcome of a receiver who accepted it."""
    if transfer.acceptance and transfer.outcome is None:
        return True
    if transfer.offer:
        return transfer.open_offer is not None
    return transfer.transfer_state in ("awaiting_receipt", "needs_clarification")


def _rows_in(workflow: Workflow) -> int:
    return ROWS_PER_WORKFLOW + workflow.event_count + workflow.version + workflow.step_count + workflow.note_count


def _batches(items: list[T], weights: list[int], limit: int) -> list[list[T]]:
    rest = iter(items)
    return [list(islice(rest, length)) for length in split(weights, limit)]


async def _select(reader: Reader, kind: type[Row], keys: list[Key]) -> list[Any]:
    return list(map(TABLES[kind].row, await reader.select(TABLES[kind], keys))) if keys else []
