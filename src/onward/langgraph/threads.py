"""What a saver does, written once as coroutines over Onward's collections."""

import time
from collections.abc import AsyncIterator, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    get_checkpoint_id,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.types import RESUME
from msgspec.msgpack import encode

from onward import Error, Work, current_work
from onward.client import AsyncCollections
from onward.langgraph import layout
from onward.langgraph.layout import COMMAND_SAVED, INPUT_USED, THREADS, Head, Stored, Writes, address, collection_of
from onward.langgraph.riders import Riders

WORK = "__pregel_onward_work"  # in a run's config; LangGraph keeps keys with this prefix out of metadata and streams
COMMAND_TASK = "00000000-0000-0000-0000-000000000000"  # LangGraph saves a `Command` as this task's writes
CHANGES_AT_ONCE, BYTES_AT_ONCE = 5000, 8 * 1_048_576


class InRun:
    """What a run's config holds under WORK."""

    def __init__(self, work: Work) -> None:
        self.work, self.is_input_used = work, False

    def __deepcopy__(self, memo: object) -> "InRun":
        return self  # a copy of the config still belongs to this run


class Threads:
    def __init__(self, records: AsyncCollections, riders: Riders, serde: SerializerProtocol) -> None:
        self.records, self._riders, self.serde = records, riders, serde

    async def put(
        self, config: RunnableConfig, checkpoint: Checkpoint, metadata: CheckpointMetadata, new: ChannelVersions
    ) -> RunnableConfig:
        where, versions = config["configurable"], checkpoint["channel_versions"]
        namespace, inline, value_keys = where.get("checkpoint_ns", ""), {}, {}
        changes = {}
        for channel, value in checkpoint["channel_values"].items():
            if layout.is_tiny(value) or channel not in versions:
                inline[channel] = value
                continue
            key = value_keys[channel] = layout.value_key(namespace, channel, versions[channel])
            if channel in new:
                changes[key] = encode(self.serde.dumps_typed(value))
        body = self.serde.dumps_typed(
            [{**checkpoint, "channel_values": inline}, get_checkpoint_metadata(config, metadata)]
        )
        stored = Stored(namespace, where.get("checkpoint_id"), body, value_keys)
        changes[layout.checkpoint_key(namespace, checkpoint["id"])] = encode(stored)
        collection, work = destination = self._destination(where)
        if (run := where.get(WORK)) and not (namespace or run.is_input_used):
            changes[INPUT_USED] = b""
        riders, is_saved, began = self._riders.pick_up(destination), False, time.monotonic()
        try:
            for rider in riders:
                changes |= rider.records
            # Outside a run, each attempt may start the graph again, and would never use up the work's recoveries.
            await self.records.write(collection, changes, work=work, progress=run is not None, idempotent=True)
            is_saved, self._riders.trip_seconds = True, time.monotonic() - began
        finally:
            for rider in riders:
                rider.arrive(is_saved=is_saved)
        if run and INPUT_USED in changes:
            run.is_input_used = True
        return address(where["thread_id"], namespace, checkpoint["id"])

    async def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        """A task's first result stands. Only its errors, interrupts and answers to them are replaced."""
        where = config["configurable"]
        prefix = layout.writes_prefix(where.get("checkpoint_ns", ""), where["checkpoint_id"])

        def record(entries: list[list[Any]]) -> tuple[str, bytes]:
            saved = Writes(time.time_ns(), task_path, task_id, self.serde.dumps_typed(entries))
            # A result has a key of its own, so nothing need be read to keep it from replacing an earlier one.
            own = f"@{saved.saved_at}" if entries[0][0] >= 0 else ""
            return f"{prefix}{task_id}/{entries[0][0]}+{len(entries)}{own}", encode(saved)

        indexed: list[list[Any]] = [
            [WRITES_IDX_MAP.get(channel, place), channel, value] for place, (channel, value) in enumerate(writes)
        ]
        replacing = dict(record([entry]) for entry in indexed if entry[0] < 0)
        results = [entry for entry in indexed if entry[0] >= 0]
        adding = dict([record(results)]) if results else {}
        collection, work = destination = self._destination(where)
        if WORK in where and task_id == COMMAND_TASK:
            adding[COMMAND_SAVED] = b""
        elif WORK in where and any(channel == RESUME for channel, _ in writes):
            adding[INPUT_USED] = b""
        if replacing or not await self._riders.ride(destination, adding):
            # A node that always fails writes too, and must still use up the run's recoveries.
            await self.records.write(
                collection, replacing | adding, work=work, progress=False, idempotent=not replacing
            )

    def _destination(self, where: dict[str, Any]) -> tuple[str, Work | None]:
        """The thread's collection, and the work that fences a write to it: its run, or else the work around it."""
        collection = collection_of(where["thread_id"])
        if WORK in where:
            return collection, where[WORK].work
        work = current_work()
        # The thread's own run is not lent to a call without its config, which would lack its durability and input.
        if work and self.records.can_fence(work) and work.workflow.metadata.get("collection") != collection:
            return collection, work
        return collection, None

    async def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        config = {"configurable": {"checkpoint_ns": "", **config["configurable"]}}
        found = [each async for each in self.tuples(config, None, None, 1)]
        return found[0] if found else None

    async def tuples(
        self,
        config: RunnableConfig | None,
        filter: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> AsyncIterator[CheckpointTuple]:
        where = config.get("configurable", {}) if config else {}
        before_id = get_checkpoint_id(before) if before else None
        if limit is not None and limit <= 0:
            return
        page_size = min(limit, 100) if limit and not filter else 100
        count = 0
        async for head in self._newest_first(where, before_id, page_size):
            if all(head.metadata.get(name) == value for name, value in (filter or {}).items()):
                yield await self._whole(head)
                if (count := count + 1) == limit:
                    return

    async def _newest_first(self, where: dict[str, Any], before_id: str | None, page_size: int) -> AsyncIterator[Head]:
        thread_id, namespace, only_id = where.get("thread_id"), where.get("checkpoint_ns"), where.get("checkpoint_id")
        if thread_id is not None and namespace is not None:
            prefix, before = layout.checkpoint_key(namespace, only_id or ""), None
            if before_id:
                before = layout.checkpoint_key(namespace, before_id)
            found = self.records.scan(
                collection_of(thread_id), prefix, before=before, descending=True, page_size=page_size
            )
            async for key, record in found:
                if not only_id or key == prefix:
                    yield self._head(str(thread_id), record)
            return
        thread_ids = await self._thread_ids() if thread_id is None else [str(thread_id)]
        heads = [head for each in thread_ids for head in await self._heads(each)]
        for head in sorted(heads, key=lambda head: head.checkpoint["id"], reverse=True):
            its_id = head.checkpoint["id"]
            is_chosen = namespace in (None, head.stored.namespace) and its_id == (only_id or its_id)
            if is_chosen and (before_id is None or its_id < before_id):
                yield head

    async def _thread_ids(self) -> list[str]:
        return [name.removeprefix(THREADS) for name in await self.records.names(THREADS)]

    async def _heads(self, thread_id: str) -> list[Head]:
        """Oldest first within each namespace."""
        return [self._head(thread_id, record) async for _, record in self.records.scan(collection_of(thread_id), "c/")]

    def _head(self, thread_id: str, record: bytes) -> Head:
        stored = layout.decode_stored(record)
        return Head(thread_id, stored, *self.serde.loads_typed(stored.body))

    async def _whole(self, head: Head) -> CheckpointTuple:
        collection, stored, load = collection_of(head.thread_id), head.stored, self.serde.loads_typed
        records = [
            layout.decode_writes(record) async for _, record in self.records.scan(collection, head.writes_prefix)
        ]
        writes = {
            (each.task_id, index): (each.task_path, each.task_id, index, channel, value)
            for each in sorted(records, key=lambda each: -each.saved_at)
            for index, channel, value in load(each.body)
        }
        values = await self.records.get(collection, stored.value_keys.values())
        for channel, key in stored.value_keys.items():
            if key not in values:
                raise Error(
                    f"Checkpoint {head.checkpoint['id']} of thread {head.thread_id!r} lacks the value of {channel!r}. "
                    "The thread was deleted or pruned while it was in use. Read it again, or delete it.",
                    "CHECKPOINT_NOT_FOUND",
                )
            head.checkpoint["channel_values"][channel] = load(layout.decode_typed(values[key]))
        return CheckpointTuple(
            address(head.thread_id, stored.namespace, head.checkpoint["id"]),
            head.checkpoint,
            head.metadata,
            address(head.thread_id, stored.namespace, stored.parent_id) if stored.parent_id else None,
            [(task_id, channel, value) for _, task_id, _, channel, value in sorted(writes.values())],
        )

    async def delete_thread(self, thread_id: str) -> None:
        """Checkpoints go first, and the newest of them first, so an interrupted deletion leaves a whole thread."""
        keys = [key async for key, _ in self.records.scan(collection_of(thread_id), values=False, descending=True)]
        await self._delete(thread_id, sorted(keys, key=lambda key: not key.startswith("c/")))

    async def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        unwanted = set(map(str, run_ids))
        for thread_id in await self._thread_ids() if unwanted else ():
            heads = await self._heads(thread_id)
            await self._keep_only([head for head in heads if head.metadata.get("run_id") not in unwanted], heads)

    async def prune(self, thread_ids: Sequence[str], strategy: str) -> None:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"Unknown strategy {strategy!r}. Use 'keep_latest' or 'delete'.")
        for thread_id in thread_ids:
            if strategy == "delete":
                await self.delete_thread(thread_id)
                continue
            heads = await self._heads(thread_id)
            latest, by_key = {head.stored.namespace: head for head in heads}, {head.key: head for head in heads}
            await self._keep_only([kept for head in latest.values() for kept in _with_deltas(head, by_key)], heads)

    async def _keep_only(self, kept: list[Head], heads: list[Head]) -> None:
        """Delete the other checkpoints, with their writes and the values that nothing else has."""
        needed = {key for head in kept for key in (head.key, *head.stored.value_keys.values())}
        if not (dropped := [head for head in heads if head.key not in needed]):
            return
        thread_id, prefixes = dropped[0].thread_id, {head.writes_prefix for head in dropped}
        values = {key for head in dropped for key in head.stored.value_keys.values()} - needed
        writes = [
            key
            async for key, _ in self.records.scan(collection_of(thread_id), "w/", values=False)
            if "/".join(key.split("/")[:3]) + "/" in prefixes
        ]
        await self._delete(thread_id, [*(head.key for head in dropped), *values, *writes])

    async def _delete(self, thread_id: str, keys: list[str]) -> None:
        for start in range(0, len(keys), CHANGES_AT_ONCE):
            await self.records.write(collection_of(thread_id), dict.fromkeys(keys[start : start + CHANGES_AT_ONCE]))

    async def copy_thread(self, source_id: str, target_id: str) -> None:
        """The checkpoints are read first and written last, so none is copied without its values."""
        source, target = collection_of(source_id), collection_of(target_id)
        checkpoints = [record async for record in self.records.scan(source, "c/")]
        parcel: dict[str, bytes] = {}
        size = 0

        async def add(key: str, value: bytes) -> None:
            nonlocal parcel, size
            if parcel and (len(parcel) == CHANGES_AT_ONCE or size + len(value) > BYTES_AT_ONCE):
                await self.records.write(target, parcel)
                parcel, size = {}, 0
            parcel[key], size = value, size + len(value)

        for prefix in ("v/", "w/"):
            async for record in self.records.scan(source, prefix):
                await add(*record)
        for record in checkpoints:
            await add(*record)
        if parcel:
            await self.records.write(target, parcel)


def _with_deltas(head: Head, by_key: dict[str, Head]) -> list[Head]:
    """A checkpoint, and the ancestors from whose writes its delta channels are rebuilt."""
    chain = [head]
    unseeded = head.metadata.get("counters_since_delta_snapshot", {}).keys() & head.checkpoint["channel_versions"]
    while unseeded := unseeded - head.checkpoint["channel_values"].keys() - head.stored.value_keys.keys():
        parent = by_key.get(layout.checkpoint_key(head.stored.namespace, head.stored.parent_id or ""))
        if parent is None:
            break
        chain.append(head := parent)
    return chain
