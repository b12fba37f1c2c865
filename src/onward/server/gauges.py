"""Metrics of the whole database. They are read when scraped, so every server and worker reports the same."""

import asyncio
from collections.abc import Iterable
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from onward.engine.committer import ONWARD
from onward.engine.queries import recovery as queries
from onward.operations.service import Service
from onward.rules.recovery.model import RANKS
from onward.store.base import Unavailable
from onward.wire.base import SECOND
from onward.wire.recovery import AttentionReason, Status

FRESH = SECOND  # scraping needs no key, so it must not be a way to load the database


class Gauges(Collector):
    def __init__(self, service: Service) -> None:
        self._service, self._turn = service, asyncio.Lock()
        self._families: list[GaugeMetricFamily] = []
        self._read_at = 0

    def collect(self) -> Iterable[GaugeMetricFamily]:
        return self._families

    async def render(self) -> bytes:
        async with self._turn:
            if abs(self._service.now() - self._read_at) >= FRESH:
                try:
                    families = await self._read()
                except Unavailable:
                    families = []
                up = GaugeMetricFamily("onward_database_up", "1 if the database answered", bool(families))
                self._families, self._read_at = [up, *families], self._service.now()
        return generate_latest(self)

    async def _read(self) -> list[GaugeMetricFamily]:
        store = self._service.store
        counts = await queries.counters(store, ONWARD.caller)
        since = {priority: await queries.waiting_since(store, priority) for priority in RANKS}
        now = self._service.now()
        ages = {priority: max(0, now - (moment or now)) / SECOND for priority, moment in since.items()}
        statuses = {status: counts.get(status, 0) for status in get_args(Status)}
        reasons = {reason: counts.get(f"attention {reason}", 0) for reason in get_args(AttentionReason)}
        return [
            GaugeMetricFamily("onward_queue_depth", "Workflows that wait for an agent", counts.get("queued", 0)),
            _labelled("onward_queue_oldest_age_seconds", "The longest wait in the queue", "priority", ages),
            GaugeMetricFamily("onward_effects_in_doubt", "Effects of unknown outcome", counts.get("doubts", 0)),
            _labelled("onward_workflows", "Workflows stored", "status", statuses),
            _labelled("onward_workflows_needing_attention", "Workflows that wait for a person", "reason", reasons),
        ]


def _labelled(name: str, text: str, label: str, values: dict[str, float] | dict[str, int]) -> GaugeMetricFamily:
    family = GaugeMetricFamily(name, text, labels=[label])
    for label_value, value in values.items():
        family.add_metric([label_value], value)
    return family
