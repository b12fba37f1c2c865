"""How a thread lies in its collection.

    c/NAMESPACE/CHECKPOINT              a checkpoint, without its larger values
    v/NAMESPACE/CHANNEL/VERSION         a channel's value, shared by every checkpoint that has that version
    w/NAMESPACE/CHECKPOINT/TASK/PLACE   what a task wrote after that checkpoint; a result's key ends with its time
    run/...                             the latest run's input, and how much of it the graph has taken in

Namespaces and channels may be of any length, so keys hold their digests.
"""

from functools import lru_cache
from hashlib import blake2b
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata
from msgspec import Struct
from msgspec.msgpack import Decoder

from onward import Error

THREADS = "langgraph/"
INPUT = "run/input"
INPUT_USED = "run/used"  # the graph has taken the input in, so a successor must not give it again
COMMAND_SAVED = "run/commanded"  # the same for a `Command`'s update and goto, while its answer is still to be used

Typed = tuple[str, bytes]  # what LangGraph's serializer makes of a value


class Stored(Struct, array_like=True):
    namespace: str
    parent_id: str | None
    body: Typed  # the checkpoint and its metadata
    value_keys: dict[str, str]


class Writes(Struct, array_like=True):
    """Some of a task's writes, saved together. Where two such records overlap, the earlier one stands."""

    saved_at: int
    task_path: str
    task_id: str
    body: Typed  # the index, channel and value of each


class Head(Struct):
    """A checkpoint as read, before its values and writes are."""

    thread_id: str
    stored: Stored
    checkpoint: Checkpoint
    metadata: CheckpointMetadata

    @property
    def key(self) -> str:
        return checkpoint_key(self.stored.namespace, self.checkpoint["id"])

    @property
    def writes_prefix(self) -> str:
        return writes_prefix(self.stored.namespace, self.checkpoint["id"])


decode_stored, decode_writes, decode_typed = Decoder(Stored).decode, Decoder(Writes).decode, Decoder(Typed).decode


def collection_of(thread_id: object) -> str:
    if len(name := f"{THREADS}{thread_id}") > 300:
        raise Error("A thread id may have 290 characters at most. Use a digest of it.", "SCHEMA_VALIDATION_FAILED")
    return name


def address(thread_id: str, namespace: str, checkpoint_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": namespace, "checkpoint_id": checkpoint_id}}


def checkpoint_key(namespace: str, checkpoint_id: str = "") -> str:
    return f"c/{_digest(namespace)}/{checkpoint_id}"


def value_key(namespace: str, channel: str, version: object) -> str:
    return f"v/{_digest(namespace)}/{_digest(channel)}/{version}"


def writes_prefix(namespace: str, checkpoint_id: str) -> str:
    return f"w/{_digest(namespace)}/{checkpoint_id}/"


def is_tiny(value: Any) -> bool:
    """Smaller than a key that would point to it."""
    return value is None or type(value) in (bool, int, float)


@lru_cache(maxsize=4096)
def _digest(name: str) -> str:
    return name and blake2b(name.encode(), digest_size=12).hexdigest()
