"""LangGraph's saver interface, sync and async, over `Threads`."""

from collections.abc import AsyncIterator, Iterator, Sequence
from random import Random
from typing import Any, Unpack

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from onward import AsyncClient, AsyncWork, Client, Work
from onward.client import Opening, OpenOptions, finish, iterate
from onward.langgraph import durability, runs
from onward.langgraph.riders import AsyncRider, Rider, Riders
from onward.langgraph.runs import Run
from onward.langgraph.threads import Threads


class OnwardSaver(BaseCheckpointSaver[str]):
    """Keeps LangGraph's threads in Onward. With either kind of client, both the sync and the async methods work."""

    def __init__(
        self, client: Client | AsyncClient, *, scope_id: str | None = None, serde: SerializerProtocol | None = None
    ) -> None:
        super().__init__(serde=serde)
        self._random = Random()  # its own, because programs seed the shared one
        self._inline = client.inline.collections(scope_id), Riders(Rider)
        self._aio = client.aio.collections(scope_id), Riders(AsyncRider)

    # Made on each use, because LangGraph copies a saver and gives the copy a stricter serializer.
    @property
    def _sync(self) -> Threads:
        return Threads(*self._inline, self.serde)

    @property
    def _async(self) -> Threads:
        return Threads(*self._aio, self.serde)

    def run(self, input: Any, config: RunnableConfig, **options: Unpack[OpenOptions]) -> Run:
        """Hold the thread for one run of a graph: a new run, or the unfinished one if `input` is None or the same.

        The options are those of `client.work`. A live holder raises `Busy`.
        """
        return finish(runs.start(self._sync, input, config, options))

    def arun(self, input: Any, config: RunnableConfig, **options: Unpack[OpenOptions]) -> Opening[Run]:
        return Opening(lambda: runs.start(self._async, input, config, options))

    def resume(self, work: Work | AsyncWork, config: RunnableConfig | None = None) -> Run:
        """The run that a standby has taken. `config` adds what the graph needs besides its thread."""
        return finish(runs.resume(self._sync, work, config or {}))[0]

    async def aresume(self, work: Work | AsyncWork, config: RunnableConfig | None = None) -> Run:
        return (await runs.resume(self._async, work, config or {}))[0]

    def get_next_version(self, current: str | None, channel: None) -> str:
        """Values are stored by version, so the random part keeps apart those of two branches."""
        return f"{int(str(current or 0).partition('.')[0]) + 1:012}.{self._random.getrandbits(64):016x}"

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return finish(self._sync.get_tuple(config))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._async.get_tuple(config)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return iterate(self._sync.tuples(config, filter, before, limit))

    def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        return self._async.tuples(config, filter, before, limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return finish(self._sync.put(config, checkpoint, metadata, new_versions))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await self._async.put(config, checkpoint, metadata, new_versions)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        finish(self._sync.put_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await self._async.put_writes(config, writes, task_id, task_path)

    def delete_thread(self, thread_id: str) -> None:
        finish(self._sync.delete_thread(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._async.delete_thread(thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        finish(self._sync.delete_for_runs(run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._async.delete_for_runs(run_ids)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        finish(self._sync.copy_thread(source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._async.copy_thread(source_thread_id, target_thread_id)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        finish(self._sync.prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._async.prune(thread_ids, strategy)


durability.default_to_sync_for(OnwardSaver)
