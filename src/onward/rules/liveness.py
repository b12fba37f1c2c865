"""The last-alive record, from which outages are known. Only servers write it."""

from onward.rules.ledger import Key, Ledger, Outage, Row
from onward.wire.base import SECOND

OUTAGES_KEPT = 100


class Liveness(Row):
    locked = True

    id: str
    alive_at: int
    outages: tuple[Outage, ...] = ()

    def key(self) -> Key:
        return (self.id,)


LAST_ALIVE = (Liveness, ("servers",))


def beat(ledger: Ledger) -> Liveness:
    """Record that a server can write now. A long gap since any server last could is an outage."""
    last = ledger.get(Liveness, "servers") or Liveness("servers", ledger.now)
    outages = last.outages
    if ledger.now - last.alive_at > ledger.settings.outage_seconds * SECOND:
        began = last.alive_at
        if outages and outages[-1].ended == began:  # it goes on, and must not push its own start off the list
            began, outages = outages[-1].began, outages[:-1]
        outages = (*outages, Outage(began, ledger.now))[-OUTAGES_KEPT:]
    return ledger.put(Liveness("servers", max(ledger.now, last.alive_at), outages))
