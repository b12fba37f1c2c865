"""Onward keeps an AI agent's work alive when the agent does not last. Start with `onward.connect`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from onward.errors import Busy, Error, Finished, InDoubt, LeaseLost, Unconfirmed
from onward.version import __version__

if TYPE_CHECKING:
    from onward.client import (
        AsyncClient,
        AsyncHandoff,
        AsyncWork,
        Client,
        Handoff,
        Work,
        connect,
        connect_async,
        current_work,
    )

__all__ = [
    "AsyncClient",
    "AsyncHandoff",
    "AsyncWork",
    "Busy",
    "Client",
    "Error",
    "Finished",
    "Handoff",
    "InDoubt",
    "LeaseLost",
    "Unconfirmed",
    "Work",
    "__version__",
    "connect",
    "connect_async",
    "current_work",
]


def __getattr__(name: str) -> Any:
    """The SDK is imported on first use, so that commands which do not need it start quickly."""
    if name in __all__:
        return getattr(import_module("onward.client"), name)
    raise AttributeError(f"module 'onward' has no attribute {name!r}")
