"""The admin key of a database that has never had a key. It goes into a file, because logs get shared."""

import os
from contextlib import suppress
from pathlib import Path

from onward.errors import Error
from onward.operations.service import Service
from onward.settings import home

AGENT = "first-admin"


async def mint_first_key(service: Service) -> Path | None:
    if (await service.call("list_api_keys")).items:
        return None
    path = _new_private_file()  # Before minting: a key that could not be saved would be lost.
    try:
        minted = await service.call("create_api_key", {"agent_id": AGENT, "is_admin": True})
    except Error as error:
        path.unlink()
        if error.code == "API_KEY_ALREADY_EXISTS":
            return None  # Another server, starting at the same time, was first.
        raise
    with path.open("w") as file:
        print(minted.api_key, file=file, flush=True)
        os.fsync(file)
    return path


def _new_private_file() -> Path:
    """Never one that exists, which may hold the key of another database."""
    folder, number = home().absolute(), 1
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        while True:
            path = folder / ("admin.key" if number == 1 else f"admin-{number}.key")
            with suppress(FileExistsError):
                path.touch(mode=0o600, exist_ok=False)
                return path
            number += 1
    except OSError as error:
        raise Error(
            f"Cannot save the first admin key in {folder}: {error.strerror}. Set ONWARD_HOME to a writable folder, "
            "or make the key yourself with: onward keys create NAME --admin"
        ) from None
