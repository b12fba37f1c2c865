"""Runs of a thread. Each is a workflow, whose lease travels to the saver in the graph's config."""

import re
from copy import deepcopy
from dataclasses import replace
from typing import Any, Self

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.serde.types import ERROR, INTERRUPT, RESUME
from langgraph.types import Command
from msgspec.msgpack import encode

from onward import AsyncWork, Error, Work
from onward.client import OpenOptions
from onward.langgraph.durability import DURABILITY
from onward.langgraph.layout import COMMAND_SAVED, INPUT, INPUT_USED, THREADS, collection_of, decode_typed
from onward.langgraph.threads import WORK, InRun, Threads


class Run:
    """One held run of a thread. Give its `input` and `config` to `invoke` or `stream`.

    Leaving its `with` block completes the work, and an exception fails it, so that a standby continues it.
    """

    def __init__(self, work: Work, input: Any, config: RunnableConfig) -> None:
        self.work, self.input = work, input
        held = {WORK: InRun(work), DURABILITY: "sync"}
        self.config: RunnableConfig = {**config, "configurable": config["configurable"] | held}

    def __enter__(self) -> Self:
        self.work.__enter__()
        return self

    def __exit__(self, *how: Any) -> None:
        self.work.__exit__(*how)

    async def __aenter__(self) -> Self:
        await self.work.aio.__aenter__()
        return self

    async def __aexit__(self, *how: Any) -> None:
        await self.work.aio.__aexit__(*how)


async def start(threads: Threads, input: Any, config: RunnableConfig, options: OpenOptions) -> Run:
    where = config.get("configurable", {})
    if where.get("thread_id") is None:
        raise Error("A run needs a thread. Pass a config such as {'configurable': {'thread_id': 'chat-1'}}.")
    asked = threads.serde.dumps_typed([input, where.get("checkpoint_id")])
    first = {INPUT: encode(asked), INPUT_USED: None, COMMAND_SAVED: None}
    work = await threads.records.run(collection_of(where["thread_id"]), first, **options)
    try:
        if work.workflow.lease_generation == 1:
            if input is None and await threads.get_tuple(config) is None:
                await work.complete("The thread was empty.")  # left unfinished, it would bar every real input
                raise Error(f"Thread {where['thread_id']!r} has nothing to continue. Give it an input.", "EMPTY_THREAD")
            # The graph gives ids to the messages in its input, which would then differ from it on a second try.
            return await _run(threads, work, deepcopy(input), config)
        run, earlier = await resume(threads, work, config)
        if input is not None and threads.serde.loads_typed(asked) != earlier:
            raise Error(
                f"{work.name!r} is unfinished and had another input, so yours was not used. Finish it with a run "
                f"whose input is None, or drop it with `onward cancel {work.id}`. Then send yours again.",
                "UNFINISHED_RUN",
                {"workflow_id": work.id},
            )
    except BaseException:
        if work.is_held:
            await work.release()
        raise
    return run


async def resume(threads: Threads, work: AsyncWork | Work, config: RunnableConfig) -> tuple[Run, Any]:
    """The run that `work` is, with what is left of its input; and all that it was first asked."""
    collection, found = str(work.workflow.metadata.get("collection")), {}
    if collection.startswith(THREADS):
        found = await threads.records.get(collection, [INPUT, INPUT_USED, COMMAND_SAVED])
    if INPUT in found and threads.records.scope_id is None:  # a write tells which scope that thread is in
        await threads.records.write(collection, {}, work=work, progress=False)
    if INPUT not in found or threads.records.scope_id != work.workflow.scope_id:
        raise Error(
            f"{work.name!r} is no run of a thread in this saver's scope, or its thread was deleted. "
            f"Take work by the tags that you gave to `saver.run`, or drop this with `onward cancel {work.id}`.",
            "NOT_A_RUN",
        )
    input, checkpoint_id = asked = threads.serde.loads_typed(decode_typed(found[INPUT]))
    if INPUT_USED in found:
        input = checkpoint_id = None
    elif COMMAND_SAVED in found:
        input, checkpoint_id = None if input.resume is None else Command(resume=input.resume), None
    where = {name: value for name, value in config.get("configurable", {}).items() if name != "checkpoint_id"}
    where["thread_id"] = collection.removeprefix(THREADS)
    if checkpoint_id:
        where["checkpoint_id"] = checkpoint_id
    return await _run(threads, work, input, {**config, "configurable": where}), asked


async def _run(threads: Threads, work: AsyncWork | Work, input: Any, config: RunnableConfig) -> Run:
    """An answer is addressed to its question by id.

    LangGraph would save a bare answer with the checkpoint, and after a crash give it to the next question too.
    """
    if isinstance(input, Command) and input.resume is not None and not _is_addressed(input.resume):
        saved = await threads.get_tuple(config)
        writes = (saved.pending_writes if saved else None) or []
        finished = {task for task, channel, _ in writes if channel not in (INTERRUPT, RESUME, ERROR)}
        asking = [value for task, channel, value in writes if channel == INTERRUPT and task not in finished]
        if len(questions := {question.id for value in asking for question in value}) == 1:
            input = replace(input, resume={questions.pop(): input.resume})
    return Run(Work(work.inline), input, config)


def _is_addressed(answer: Any) -> bool:
    return isinstance(answer, dict) and all(re.fullmatch("[0-9a-f]{32}", str(key)) for key in answer)
