"""Prometheus metrics. They follow from what was committed, so a retried transaction never counts twice."""

import os
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from onward.engine.committer import Committed
from onward.errors import Refusal
from onward.rules.ledger import Batch, Measure
from onward.rules.recovery.artifacts import ArtifactChecked
from onward.wire.views import EventView

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

COUNTED_EVENTS = {
    "workflow_created": "nrb_workflows_created",
    "workflow_completed": "nrb_workflows_completed",
    "workflow_made_recoverable": "nrb_workflows_made_recoverable",
    "workflow_dead_lettered": "nrb_dead_lettered",
    "workflow_resumed": "nrb_recoveries",
    "checkpoint_created": "nrb_checkpoints_created",
    "heartbeat_received": "nrb_heartbeats",
    "claim_acquired": "nrb_claims_acquired",
    "claim_renewed": "nrb_claims_renewed",
    "claim_released": "nrb_claims_released",
    "claim_expired": "nrb_claims_expired",
    "effect_resolved": "onward_doubts_resolved",
}


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, registry=self._registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, text, labels, buckets=buckets, registry=self._registry)

        quick = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
        requests = counter("nrb_http_requests", "Requests answered", "method", "route", "status")
        durations = histogram("nrb_http_request_duration_seconds", "Time to answer", quick, "method", "route")
        self._request_series = cache(lambda *labels: (requests.labels(*labels), durations.labels(*labels[:2])))
        self.rate_limited = counter("nrb_rate_limited", "Requests refused by the rate limit")

        failures = counter("nrb_failures_detected", "Holders that failed or fell silent", "reason")
        conflicts = counter("nrb_claim_conflicts", "Claims refused", "reason")
        stale = counter("nrb_stale_updates_rejected", "Writes refused as out of date", "reason")
        verifications = counter("nrb_artifact_verifications", "Artifacts checked", "result")
        self._counters: dict[object, Counter] = {
            **{event: counter(name, f"Events of type {event}") for event, name in COUNTED_EVENTS.items()},
            "explicit_failure_reported": failures.labels("explicit"),
            "failure_suspected": failures.labels("heartbeat_timeout"),
            "stale_update_rejected": stale.labels("stale_version"),
            "FENCING_TOKEN_STALE": stale.labels("stale_fencing_token"),
            "LEASE_EXPIRED": stale.labels("expired_lease"),
            "NOT_LEASE_HOLDER": stale.labels("unknown_token"),
            "CLAIM_ALREADY_HELD": conflicts.labels("already_held"),
            "WORKFLOW_NOT_RECOVERABLE": conflicts.labels("not_recoverable"),
            **{ArtifactChecked(result): verifications.labels(result) for result in ("verified", "failed")},
        }
        self._measures = {
            "score": histogram("nrb_context_completeness_score", "Context scores", (19, 39, 49, 59, 79, 89, 100)),
            "recovery_seconds": histogram(
                "nrb_recovery_duration_seconds", "From a failure to the resume", (0.1, 0.5, 1, 2, 5, 15, 60, 300, 3600)
            ),
            "takeover_seconds": histogram(
                "onward_takeover_duration_seconds",
                "From a lost holder's last sign of life to its successor's start",
                (0.1, 0.5, 1, 2, 5, 15, 60, 180, 300, 900, 3600),
            ),
            "sweep_seconds": histogram("nrb_reaper_sweep_duration_seconds", "Time for one sweep", quick),
        }
        self._last_sweep = Gauge(
            "nrb_reaper_last_success_timestamp_seconds",
            "When a sweep last succeeded",
            registry=self._registry,
            multiprocess_mode="max",
        )
        self._batch_size = histogram("onward_commit_batch_commands", "Commands in one commit", (1, 2, 4, 16, 64, 256))
        self._batch_seconds = histogram("onward_commit_duration_seconds", "Time for one commit, rules included", quick)

    def request_answered(self, method: str, route: str, status: int, seconds: float) -> None:
        count, duration = self._request_series(method, route, status)
        count.inc()
        duration.observe(seconds)

    def observe(self, batch: Batch) -> None:
        for notice in batch.notices:
            counted: object = None
            if isinstance(notice, EventView):
                counted = notice.event_type
            elif isinstance(notice, Committed):
                self._batch_size.observe(notice.commands)
                self._batch_seconds.observe(notice.seconds)
            elif isinstance(notice, Measure):
                self._measures[notice.name].observe(notice.value)
                if notice.name == "sweep_seconds":
                    self._last_sweep.set_to_current_time()
            elif isinstance(notice, Refusal):
                # Of the ways not to be the holder, only an unknown token comes without details.
                counted = None if notice.code == "NOT_LEASE_HOLDER" and notice.details else notice.code
            else:
                counted = notice
            if counter := self._counters.get(counted):
                counter.inc()

    def render(self) -> bytes:
        registry = self._registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:  # several workers: add up all of theirs
            registry = CollectorRegistry()
            MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
        return generate_latest(registry)
