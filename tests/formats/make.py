"""Stores the current format for later versions to open: `python -m tests.formats.make`.

Run it after adding a migration. Never run it again for a format that has been released.
"""

import gzip
import json
import tempfile
from pathlib import Path
from unittest.mock import patch

from onward.rules.ledger import Ledger
from onward.store.base import FORMAT_VERSION
from tests.support.agents import ok
from tests.support.care import contents, done, read_everything, write_handoffs, write_history
from tests.support.clock import Clock
from tests.support.server import Server
from tests.support.sql import run_sql

HERE = Path(__file__).parent
KEY = "nrb_this-key-opens-only-the-stored-test-databases"


def make(folder, database):
    clock = Clock()
    with Server(clock, database=database) as server:
        with patch.object(Ledger, "new_secret", return_value=KEY):
            admin = server.agent("operator", is_admin=True)
        ada, bob = server.agent("ada"), server.agent("bob")
        write_history(ada, bob)
        write_handoffs(ada, bob)
        ok(admin.post("/ui/links"))
    now = clock.microseconds
    with Server(lambda _: now, database=database) as server:
        answers = read_everything(server.client(KEY))
    unused = [table for table, rows in contents(database).items() if not rows]
    assert not unused, f"Write to {unused} in tests/support/care.py"

    folder.mkdir(exist_ok=True)
    done("backup", database, folder / "onward.backup", "--overwrite")
    run_sql(database, "VACUUM")
    (folder / "onward.db.gz").write_bytes(gzip.compress(Path(database).read_bytes()))
    (folder / "answers.json.gz").write_bytes(gzip.compress(json.dumps({"now": now, "answers": answers}).encode()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make(stored := HERE / f"{FORMAT_VERSION:04}", f"{scratch}/onward.db")
    print(f"Wrote {stored}")
