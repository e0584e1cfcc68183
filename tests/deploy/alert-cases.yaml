# For `promtool test rules`. Each alert fires for the node "bad", and not for "good".
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'sublet_broken_guarantees_total{instance="bad"}'
        values: 0x5 1x10
      - series: 'sublet_broken_guarantees_total{instance="good"}'
        values: 3x15
    alert_rule_test:
      - alertname: SubletGuaranteeBroken
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: A tenant on bad was denied memory within its request.
              runbook: docs/runbooks.md#subletguaranteebroken
  - interval: 1m
    input_series:
      - series: 'sublet_up{node="bad", instance="gone"}'
        values: 1x5 stale
      - series: 'sublet_up{node="good", instance="replaced"}'
        values: 1x5 stale
      - series: 'sublet_up{node="good", instance="successor"}'
        values: _x6 1x20
      - series: 'sublet_up{node="scaled-away", instance="removed"}'
        values: 1x5 stale
      - series: 'kube_node_info{node="scaled-away"}'
        values: 1x6 stale
      - series: 'kube_node_info{node="bad"}'
        values: 1x25
    alert_rule_test:
      - alertname: SubletDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, node: bad}
            exp_annotations:
              summary: sublet on bad does not answer.
              runbook: docs/runbooks.md#subletdown
  - interval: 1m
    input_series:
      - series: 'sublet_check_ok{instance="bad", check="nri"}'
        values: 0x10
      - series: 'sublet_check_ok{instance="good", check="nri"}'
        values: 1x7 0x3
    alert_rule_test:
      - alertname: SubletNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, check: nri}
            exp_annotations:
              summary: sublet on bad fails its nri check.
              runbook: docs/runbooks.md#subletnotready
  - interval: 1m
    input_series:
      - series: 'sublet_gpu_lost{instance="bad", gpu="0"}'
        values: 1x10
      - series: 'sublet_gpu_lost{instance="good", gpu="0"}'
        values: 0x10
    alert_rule_test:
      - alertname: SubletGpuLost
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, gpu: "0"}
            exp_annotations:
              summary: The driver has lost GPU 0 of bad.
              runbook: docs/runbooks.md#subletgpulost
  - interval: 1m
    input_series:
      - series: 'sublet_gpu_data_age_seconds{instance="bad", gpu="0"}'
        values: 0+60x10
      - series: 'sublet_gpu_data_age_seconds{instance="good", gpu="0"}'
        values: 0.5x10
    alert_rule_test:
      - alertname: SubletGpuDataStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, gpu: "0"}
            exp_annotations:
              summary: GPU 0 of bad is not being read.
              runbook: docs/runbooks.md#subletgpudatastale
  - interval: 1m
    input_series:
      - series: 'sublet_pod_cache_age_seconds{instance="bad"}'
        values: 0+60x15
      - series: 'sublet_pod_cache_age_seconds{instance="good"}'
        values: 59x15
    alert_rule_test:
      - alertname: SubletPodCacheStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: sublet on bad hears nothing from the API server.
              runbook: docs/runbooks.md#subletpodcachestale
  - interval: 1m
    input_series:
      - series: 'sublet_gpu_capacity_bytes{instance="bad", gpu="0"}'
        values: 1000x15
      - series: 'sublet_gpu_capacity_bytes{instance="good", gpu="0"}'
        values: 1000x15
      - series: 'sublet_gpu_guaranteed_bytes{instance="bad", gpu="0"}'
        values: 900x15
      - series: 'sublet_gpu_guaranteed_bytes{instance="good", gpu="0"}'
        values: 1000x15
      - series: 'sublet_gpu_unattributed_bytes{instance="bad", gpu="0"}'
        values: 200x15
      - series: 'sublet_gpu_unattributed_bytes{instance="good", gpu="0"}'
        values: 5x15
    alert_rule_test:
      - alertname: SubletGuaranteesAtRisk
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, gpu: "0"}
            exp_annotations:
              summary: GPU 0 of bad cannot hold all its requests.
              runbook: docs/runbooks.md#subletguaranteesatrisk
  - interval: 1m
    input_series:
      - series: 'sublet_victims_total{instance="bad", cause="reclaim", action="terminate"}'
        values: 0+1x60
      - series: 'sublet_victims_total{instance="good", cause="reclaim", action="terminate"}'
        values: 0x30 3x30
    alert_rule_test:
      - alertname: SubletFrequentReclaims
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, cause: reclaim}
            exp_annotations:
              summary: Over 10 borrowers on bad lost memory in an hour.
              runbook: docs/runbooks.md#subletfrequentreclaims
  - interval: 1m
    input_series:
      - series: 'sublet_victims_total{instance="bad", cause="watchdog", action="terminate"}'
        values: 0x5 1x10
      - series: 'sublet_victims_total{instance="good", cause="watchdog", action="terminate"}'
        values: 2x15
    alert_rule_test:
      - alertname: SubletGuardBypassed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, cause: watchdog}
            exp_annotations:
              summary: A process on bad got past the guard and over its limit.
              runbook: docs/runbooks.md#subletguardbypassed
  - interval: 1m
    input_series:
      - series: 'sublet_mps_restarts_total{instance="bad"}'
        values: 0x30 3x30
      - series: 'sublet_mps_restarts_total{instance="good"}'
        values: 0x30 1x30
    alert_rule_test:
      - alertname: SubletMpsRestarting
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: MPS on bad keeps failing.
              runbook: docs/runbooks.md#subletmpsrestarting
  - interval: 1m
    input_series:
      - series: 'sublet_paused{instance="bad"}'
        values: 1x70
      - series: 'sublet_paused{instance="good"}'
        values: 0x30 1x40
    alert_rule_test:
      - alertname: SubletPaused
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: sublet on bad has been paused for an hour.
              runbook: docs/runbooks.md#subletpaused
