"""Care of the data: verify, back up, restore and prune. All of it works beside running servers, in flat memory."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, asynccontextmanager

from onward.errors import Error
from onward.settings import Settings
from onward.store import open_store
from onward.store.base import FORMAT_VERSION, Store

Advance = Callable[[int], object]
Progress = Callable[[str, int], AbstractContextManager[Advance]]  # given a label and a total


@asynccontextmanager
async def unmigrated_store(settings: Settings, *, create: bool) -> AsyncIterator[Store]:
    store = await open_store(settings, create=create, migrate=False)
    try:
        yield store
    except store.driver_error as error:
        cause = str(error).partition("\n")[0]  # later lines may quote a row
        raise Error(f"{store.description} answered: {cause}. Mend that, then run this again.") from error
    finally:
        await store.close()


@asynccontextmanager
async def existing_store(settings: Settings, *, any_format: bool = False) -> AsyncIterator[Store]:
    """The database as it is. A mistyped target must not become a new, empty and perfectly sound one."""
    async with unmigrated_store(settings, create=False) as store:
        found = await store.format_version(store)
        if not found:
            raise Error(f"{store.description} holds no Onward data. Check --database and ONWARD_POSTGRES_SCHEMA.")
        if found < FORMAT_VERSION and not any_format:
            raise Error(
                f"{store.description} has format {found}, and this command needs {FORMAT_VERSION}. "
                "Take a backup, then run `onward serve` once to upgrade it."
            )
        yield store
