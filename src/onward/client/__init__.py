"""The SDK. Its logic is written once, as coroutines; `blocking` runs them without an event loop."""

from onward.client.asynchronous import AsyncClient, connect_async
from onward.client.blocking import Client, Work, connect
from onward.client.work import AsyncWork

__all__ = ["AsyncClient", "AsyncWork", "Client", "Work", "connect", "connect_async"]
