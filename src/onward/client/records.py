"""Collections: records that outlive any one workflow, can be deleted, and have one holder while they are being run."""

from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from msgspec.json import decode

from onward.client.work import AsyncWork
from onward.wire.records import MAX_PAGE, CollectionNames, Records, Written

if TYPE_CHECKING:
    from onward.client.asynchronous import AsyncClient, OpenOptions
    from onward.client.blocking import Work

Changes = Mapping[str, bytes | None]


class AsyncCollections:
    """The collections of one scope. If none was named, `scope_id` is None until the first write."""

    def __init__(self, client: "AsyncClient", scope_id: str | None) -> None:
        self._client, self.scope_id = client, scope_id

    def can_fence(self, work: "AsyncWork | Work") -> bool:
        """Whether this client holds that work. Another client's may be in another database."""
        return work.aio._run.channel is self._client._channel

    async def write(
        self,
        collection: str,
        changes: Changes,
        *,
        if_absent: Mapping[str, bytes] | None = None,
        work: "AsyncWork | Work | None" = None,
        progress: bool = True,
        idempotent: bool = False,
    ) -> None:
        """Set these records, deleting those given as None, and add those of `if_absent` that do not exist. All or none.

        With `work`, this raises `LeaseLost` unless that work is still held, and it counts as the work's `progress`.
        While the collection's run is held, a write without that work raises `Busy`.

        A write is `idempotent` if nothing ever gives its keys other values. It then needs no record against resending.
        """
        listed = _listed(changes) + [change | {"if_absent": True} for change in _listed(if_absent or {})]
        arguments = {"collection": collection, "scope_id": self.scope_id, "changes": listed, "progress": progress}
        waiting, keyed = self._client._waiting, bool(changes) and not idempotent
        if work is None:
            reply = await waiting.ask(self._client._channel, "write_records", arguments, keyed=keyed)
        else:
            reply = await work.aio._lease(collection).write(waiting, "write_records", arguments, keyed=keyed)
        # Naming the scope lets later writes load their rows in one round.
        self.scope_id = self.scope_id or decode(reply, type=Written).scope_id

    async def get(self, collection: str, keys: Iterable[str]) -> dict[str, bytes]:
        """Those of the records that exist."""
        wanted, found = list(keys), dict[str, bytes]()
        for start in range(0, len(wanted), MAX_PAGE):
            query = {"collection": collection, "keys": wanted[start : start + MAX_PAGE], "limit": MAX_PAGE}
            found |= {key: value async for key, value in self._records(query)}
        return found

    def scan(
        self,
        collection: str,
        prefix: str = "",
        *,
        before: str | None = None,
        descending: bool = False,
        values: bool = True,
        page_size: int = MAX_PAGE,
    ) -> AsyncIterator[tuple[str, bytes]]:
        """Keys and values in the order of the keys, fetched a page at a time. Without `values`, each is empty."""
        query = {"collection": collection, "prefix": prefix, "before": before, "limit": page_size}
        return self._records(query | {"descending": descending, "values": values})

    async def names(self, prefix: str = "") -> list[str]:
        """The collections that hold records."""
        page, names = CollectionNames([], has_more=True), list[str]()
        while page.has_more:
            query = {"prefix": prefix, "after": names[-1] if names else None, "limit": MAX_PAGE}
            page = decode(await self._read("list_collections", query), type=CollectionNames)
            names += page.items
        return names

    async def run(self, collection: str, first: Changes | None = None, **options: "Unpack[OpenOptions]") -> AsyncWork:
        """Take over the collection's unfinished run, as `client.work` would, or else start its next run.

        The changes in `first` are made only if a run starts, and together with it.
        """
        if "scope_id" in options:
            raise TypeError(
                "A run is in its collection's scope. Give `scope_id` to `client.collections`, or the saver."
            )
        more = {"changes": _listed(first or {}), "scope_id": self.scope_id}
        return await self._client._open("open_run", collection, more, **options)

    async def _records(self, query: dict[str, Any]) -> AsyncIterator[tuple[str, bytes]]:
        page = Records([], has_more=True)
        while page.has_more:
            page = decode(await self._read("read_records", query), type=Records)
            for record in page.items:
                query["before" if query.get("descending") else "after"] = record.key
                yield record.key, record.value

    async def _read(self, operation: str, query: dict[str, Any]) -> bytes:
        query["scope_id"] = self.scope_id
        return await self._client._waiting.ask(self._client._channel, operation, query, keyed=False)


def _listed(changes: Changes) -> list[dict[str, Any]]:
    return [{"key": key, "value": value} for key, value in changes.items()]
