"""The SDK. Its logic is written once, as coroutines; `blocking` runs them without an event loop."""

from onward.client.asynchronous import AsyncClient, Opening, OpenOptions, connect_async
from onward.client.blocking import Client, Handoff, Work, connect, current_work
from onward.client.handoffs import AsyncHandoff
from onward.client.records import AsyncCollections
from onward.client.waiting import finish, iterate
from onward.client.work import AsyncWork

__all__ = [
    "AsyncClient",
    "AsyncCollections",
    "AsyncHandoff",
    "AsyncWork",
    "Client",
    "Handoff",
    "OpenOptions",
    "Opening",
    "Work",
    "connect",
    "connect_async",
    "current_work",
    "finish",
    "iterate",
]
