# Prometheus alert rules for Baton. docs/on-call.md says what to do about each.
#
# The rules expect the metric names that OpenTelemetry's Prometheus exporter gives
# by default. They leave out the group "leader": use client.WithGroup to put there
# the locks that are meant to be held, and waited for, a long time.
groups:
  - name: baton
    rules:
      # The oldest wait shows one stuck lock however many others are healthy. Callers
      # with short deadlines never wait long, so the second half looks for a long
      # hold while callers give up.
      - alert: BatonLockIsStuck
        for: 1m
        expr: |
          max by (baton_lock_group) (baton_wait_oldest_seconds{baton_lock_group!="leader"}) > 30
          or (
            max by (baton_lock_group) (baton_hold_oldest_seconds{baton_lock_group!="leader"}) > 30
            and sum by (baton_lock_group) (rate(baton_acquires_total{baton_outcome=~"timeout|shed|queue_full"}[2m])) > 0
          )
        labels:
          severity: critical
        annotations:
          summary: A lock has kept callers out for over 30 seconds. Run "baton top".
          longest_wait: '{{ range query "topk(1, baton_hot_wait_oldest_seconds > 0)" }}{{ .Labels.baton_lock_name }}{{ end }}'

      - alert: BatonLockMayHaveLeaked
        expr: max by (baton_lock_group, instance) (baton_hold_oldest_seconds{baton_lock_group!="leader"}) > 600
        labels:
          severity: warning
        annotations:
          summary: A lock has been held for over 10 minutes. "baton ls" shows where it was taken.

      # A series first appears at 1, which increase() does not count, so the second
      # half of this rule and of the next finds new series.
      - alert: BatonDeadlock
        expr: |
          sum by (baton_lock_group) (
            increase(baton_acquires_total{baton_outcome="deadlock"}[10m]) > 0
            or (baton_acquires_total{baton_outcome="deadlock"} unless baton_acquires_total offset 10m)
          )
        labels:
          severity: warning
        annotations:
          summary: A call was failed to break a deadlock. Its error names the locks.

      - alert: BatonLeaseLost
        expr: |
          sum by (baton_lock_group, baton_outcome) (
            increase(baton_losses_total{baton_outcome!="closed"}[10m]) > 0
            or (baton_losses_total{baton_outcome!="closed"} unless baton_losses_total offset 10m)
          )
        labels:
          severity: warning
        annotations:
          summary: A lease ended before its Unlock, so work may have run without its lock.

      - alert: BatonQueueIsSlow
        for: 10m
        expr: |
          histogram_quantile(0.99, sum by (le, baton_lock_group) (
            rate(baton_wait_duration_seconds_bucket{baton_lock_group!="leader", baton_outcome=~"acquired|timeout|canceled|shed"}[5m])
          )) > 1
        labels:
          severity: warning
        annotations:
          summary: More than one wait in a hundred takes over a second.

      - alert: BatonServerIsFailing
        for: 3m
        expr: sum(rate(baton_acquires_total{baton_outcome="error"}[2m])) > 0
        labels:
          severity: critical
        annotations:
          summary: Acquires keep failing with the lock server's errors.

      - alert: BatonServerLostData
        expr: sum(increase(baton_recoveries_total[10m])) > 0
        labels:
          severity: info
        annotations:
          summary: The lock server restarted, failed over or was flushed, and paused its grants.
