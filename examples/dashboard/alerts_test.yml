# Run with: promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 30s

tests:
  - name: a healthy hot key, a leader and its standby fire nothing
    interval: 30s
    input_series:
      - series: baton_wait_oldest_seconds{baton_lock_group="sku", instance="a"}
        values: 0.2x60
      - series: baton_hold_oldest_seconds{baton_lock_group="sku", instance="a"}
        values: 0.03x60
      - series: baton_acquires_total{baton_lock_group="sku", baton_outcome="timeout"}
        values: 0+1x60
      - series: baton_wait_duration_seconds_bucket{baton_lock_group="sku", baton_outcome="acquired", le="0.25"}
        values: 0+9000x60
      - series: baton_wait_duration_seconds_bucket{baton_lock_group="sku", baton_outcome="acquired", le="+Inf"}
        values: 0+9000x60
      - series: baton_hold_oldest_seconds{baton_lock_group="leader", instance="a"}
        values: 0+30x60
      - series: baton_wait_oldest_seconds{baton_lock_group="leader", instance="b"}
        values: 0+30x60
      - series: baton_losses_total{baton_lock_group="sku", baton_outcome="closed"}
        values: _x40 1x19
      - series: baton_recoveries_total
        values: 0x60
    promql_expr_test:
      - expr: count_over_time(ALERTS[30m])
        eval_time: 30m
        exp_samples: []

  - name: one stuck key among healthy ones fires, is named, and resolves
    interval: 30s
    input_series:
      # The other keys of the group go on selling, and every wait that ends is short.
      - series: baton_acquires_total{baton_lock_group="sku", baton_outcome="acquired"}
        values: 0+9000x20
      - series: baton_wait_duration_seconds_bucket{baton_lock_group="sku", baton_outcome="acquired", le="0.01"}
        values: 0+9000x20
      - series: baton_wait_duration_seconds_bucket{baton_lock_group="sku", baton_outcome="acquired", le="+Inf"}
        values: 0+9000x20
      - series: baton_wait_oldest_seconds{baton_lock_group="sku", instance="a"}
        values: 0.007x20
      - series: baton_wait_oldest_seconds{baton_lock_group="sku", instance="b"}
        values: 1+30x10 0x9
      - series: baton_hot_wait_oldest_seconds{baton_lock_name="sku:1", instance="a"}
        values: 0.007x20
      - series: baton_hot_wait_oldest_seconds{baton_lock_name="sku:13", instance="b"}
        values: 1+30x10 0x9
    alert_rule_test:
      - alertname: BatonLockIsStuck
        eval_time: 1m
      - alertname: BatonLockIsStuck
        eval_time: 1m30s
        exp_alerts:
          - exp_labels: {baton_lock_group: sku, severity: critical}
            exp_annotations:
              summary: &stuck A lock has kept callers out for over 30 seconds. Run "baton top".
              longest_wait: "sku:13"
      - alertname: BatonLockIsStuck
        eval_time: 6m

  - name: a stuck key fires though its callers give up within a second, and has no group
    interval: 30s
    input_series:
      - series: baton_hold_oldest_seconds{instance="a"}
        values: 1+30x10
      - series: baton_wait_oldest_seconds{instance="b"}
        values: 0.9x10
      - series: baton_hot_wait_oldest_seconds{baton_lock_name="sku:13", instance="b"}
        values: 0.9x10
      - series: baton_acquires_total{baton_outcome="timeout", instance="b"}
        values: 0+60x10
      - series: baton_acquires_total{baton_outcome="acquired", instance="b"}
        values: 0+90000x10
    alert_rule_test:
      - alertname: BatonLockIsStuck
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: *stuck, longest_wait: "sku:13"}

  - name: a long hold that nobody waits for is a leak, and is not stuck
    interval: 30s
    input_series:
      - series: baton_hold_oldest_seconds{baton_lock_group="job", instance="a"}
        values: 0+30x30
    alert_rule_test:
      - alertname: BatonLockMayHaveLeaked
        eval_time: 10m
      - alertname: BatonLockMayHaveLeaked
        eval_time: 11m
        exp_alerts:
          - exp_labels: {baton_lock_group: job, instance: a, severity: warning}
            exp_annotations:
              summary: A lock has been held for over 10 minutes. "baton ls" shows where it was taken.
      - alertname: BatonLockIsStuck
        eval_time: 11m

  - name: the first deadlock and the first loss fire, and so do later ones
    interval: 1m
    input_series:
      - series: baton_acquires_total{baton_lock_group="account", baton_outcome="deadlock"}
        values: _x15 1x19 2x5
      - series: baton_losses_total{baton_lock_group="job", baton_outcome="lost"}
        values: _x15 1x19 2x5
    alert_rule_test:
      - alertname: BatonDeadlock
        eval_time: 16m
        exp_alerts: &deadlock
          - exp_labels: {baton_lock_group: account, severity: warning}
            exp_annotations:
              summary: A call was failed to break a deadlock. Its error names the locks.
      - alertname: BatonLeaseLost
        eval_time: 16m
        exp_alerts: &lost
          - exp_labels: {baton_lock_group: job, baton_outcome: lost, severity: warning}
            exp_annotations:
              summary: A lease ended before its Unlock, so work may have run without its lock.
      - {alertname: BatonDeadlock, eval_time: 30m}
      - {alertname: BatonLeaseLost, eval_time: 30m}
      - {alertname: BatonDeadlock, eval_time: 37m, exp_alerts: *deadlock}
      - {alertname: BatonLeaseLost, eval_time: 37m, exp_alerts: *lost}

  - name: a queue that moves slowly fires
    interval: 1m
    input_series:
      - series: baton_wait_duration_seconds_bucket{baton_lock_group="sku", baton_outcome="acquired", le="1"}
        values: 0+95x15
      - series: baton_wait_duration_seconds_bucket{baton_lock_group="sku", baton_outcome="acquired", le="2.5"}
        values: 0+100x15
      - series: baton_wait_duration_seconds_bucket{baton_lock_group="sku", baton_outcome="acquired", le="+Inf"}
        values: 0+100x15
    alert_rule_test:
      - alertname: BatonQueueIsSlow
        eval_time: 9m
      - alertname: BatonQueueIsSlow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {baton_lock_group: sku, severity: warning}
            exp_annotations:
              summary: More than one wait in a hundred takes over a second.

  - name: a failover is only reported, and an outage fires
    interval: 30s
    input_series:
      - series: baton_recoveries_total
        values: 0x3 1x40
      - series: baton_acquires_total{baton_outcome="error"}
        values: 0x3 50x19 100+50x20
    alert_rule_test:
      - alertname: BatonServerLostData
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: The lock server restarted, failed over or was flushed, and paused its grants.
      - alertname: BatonServerIsFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Acquires keep failing with the lock server's errors.
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="BatonServerIsFailing", alertstate="firing"}[11m])
        eval_time: 11m
        exp_samples: []
