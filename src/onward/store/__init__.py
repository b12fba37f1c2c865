"""Storage. SQL is written once, with `?` for values; only `sqlite` and `postgres` know which database is there."""

from onward.settings import Settings
from onward.store.base import Store


async def open_store(settings: Settings, *, create: bool = True, migrate: bool = True) -> Store:
    """Connect, making a missing SQLite file if `create`, and bringing the format up to this release's if `migrate`."""
    store: Store
    if settings.target.startswith(("postgres://", "postgresql://")):
        from onward.store.postgres import Postgres

        store = Postgres(settings.target, settings.postgres_schema)
    else:
        from onward.store.sqlite import Sqlite

        store = Sqlite(settings.target)
    try:
        await store.open(create=create, migrate=migrate)
    except BaseException:
        await store.close()
        raise
    return store
