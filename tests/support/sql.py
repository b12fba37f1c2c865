"""Direct access to a database, for the few promises that are about what is stored."""

from contextlib import closing, contextmanager
from functools import cache

import apsw
import asyncpg

from tests.support.waiting import PATIENCE_SECONDS, BackgroundLoop

DatabaseError = (apsw.Error, asyncpg.PostgresError)
_loop = cache(BackgroundLoop)


@contextmanager
def sql_session(target, schema="onward"):
    """Yields a function that runs one statement and returns its rows as tuples."""
    if "://" not in target:
        with closing(apsw.Connection(target)) as connection:
            connection.set_busy_timeout(PATIENCE_SECONDS * 1000)
            yield lambda statement: list(connection.execute(statement))
        return
    run = _loop().run
    settings = {"search_path": schema} if schema else {}
    connection = run(asyncpg.connect(target, statement_cache_size=0, server_settings=settings))
    try:
        yield lambda statement: [tuple(row) for row in run(connection.fetch(statement))]
    finally:
        run(connection.close())


def run_sql(target, statement, schema="onward"):
    with sql_session(target, schema) as execute:
        return execute(statement)
