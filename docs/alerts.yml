# Example Prometheus rules for Onward. The thresholds are starting points. See operations.md for the metrics.
# Every server reports the same database-wide gauges, so these take their max, never their sum.
groups:
  - name: onward
    rules:
      - alert: OnwardDown
        expr: absent(onward_database_up == 1)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No Onward server both answers and reaches its database. Nothing can be recorded.

      - alert: OnwardDeadlinesStopped
        expr: time() - max(nrb_reaper_last_success_timestamp_seconds) > 60
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Deadlines are not being applied, so lost work is not queued. Read the server's log.

      - alert: OnwardEffectInDoubt
        # A successor with a check settles most doubts by itself within a minute or two.
        expr: max(onward_effects_in_doubt) > 0
        for: 10m
        labels: {severity: page}
        annotations:
          summary: An effect may or may not have happened. Find out which, then run `onward resolve`.

      - alert: OnwardWorkNeedsAttention
        expr: max by (reason) (onward_workflows_needing_attention{reason=~"dead_letter|stalled|review"}) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} workflows wait for a person ({{ $labels.reason }}). The dashboard gives each remedy."

      - alert: OnwardQueueNotServed
        expr: max by (priority) (onward_queue_oldest_age_seconds) > 900
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Work of {{ $labels.priority }} priority has waited for 15 minutes. It is blocked, or no worker takes its tags.

      - alert: OnwardQueueGrowing
        expr: max(onward_queue_depth) > 1000 and max(deriv(onward_queue_depth[15m])) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Work arrives faster than it is taken. Add workers.

      - alert: OnwardSlowTakeovers
        expr: histogram_quantile(0.9, sum by (le) (rate(onward_takeover_duration_seconds_bucket[1h]))) > 300
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: One takeover in ten needs over five minutes. Run a standby, or shorten leases.

      - alert: OnwardSlowCommits
        expr: histogram_quantile(0.99, sum by (le, instance) (rate(onward_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Commits are slow on {{ $labels.instance }}. Look at the disk, or at the way to PostgreSQL.

      - alert: OnwardNearCapacity
        # A batch holds 256 commands at most, and grows only when commands arrive faster than they commit.
        expr: rate(onward_commit_batch_commands_sum[5m]) / rate(onward_commit_batch_commands_count[5m]) > 200
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Batches are nearly full on {{ $labels.instance }}, which will soon refuse writes with 503.
