groups:
  - name: sublet
    rules:
      - alert: SubletGuaranteeBroken
        expr: increase(sublet_broken_guarantees_total[15m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A tenant on {{ $labels.instance }} was denied memory within its request."
          runbook: docs/runbooks.md#subletguaranteebroken
      - alert: SubletDown
        # By node, since a Pod that is gone has no `up`, and its successor has another address.
        # With kube-state-metrics, a Node that has left the cluster does not count.
        expr: >-
          max by (node) (last_over_time(sublet_up[1d])) unless on (node) sublet_up
          unless on (node) (last_over_time(kube_node_info[1d]) unless on (node) kube_node_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "sublet on {{ $labels.node }} does not answer."
          runbook: docs/runbooks.md#subletdown
      - alert: SubletNotReady
        expr: sublet_check_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "sublet on {{ $labels.instance }} fails its {{ $labels.check }} check."
          runbook: docs/runbooks.md#subletnotready
      - alert: SubletGpuLost
        expr: sublet_gpu_lost == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The driver has lost GPU {{ $labels.gpu }} of {{ $labels.instance }}."
          runbook: docs/runbooks.md#subletgpulost
      - alert: SubletGpuDataStale
        expr: sublet_gpu_data_age_seconds > 10
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is not being read."
          runbook: docs/runbooks.md#subletgpudatastale
      - alert: SubletPodCacheStale
        expr: sublet_pod_cache_age_seconds > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "sublet on {{ $labels.instance }} hears nothing from the API server."
          runbook: docs/runbooks.md#subletpodcachestale
      - alert: SubletGuaranteesAtRisk
        expr: sublet_gpu_guaranteed_bytes + sublet_gpu_unattributed_bytes > 1.02 * sublet_gpu_capacity_bytes
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} cannot hold all its requests."
          runbook: docs/runbooks.md#subletguaranteesatrisk
      - alert: SubletFrequentReclaims
        expr: sum without (action) (increase(sublet_victims_total{cause="reclaim"}[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: "Over 10 borrowers on {{ $labels.instance }} lost memory in an hour."
          runbook: docs/runbooks.md#subletfrequentreclaims
      - alert: SubletGuardBypassed
        expr: sum without (action) (increase(sublet_victims_total{cause="watchdog"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A process on {{ $labels.instance }} got past the guard and over its limit."
          runbook: docs/runbooks.md#subletguardbypassed
      - alert: SubletMpsRestarting
        expr: increase(sublet_mps_restarts_total[1h]) > 2
        labels: {severity: warning}
        annotations:
          summary: "MPS on {{ $labels.instance }} keeps failing."
          runbook: docs/runbooks.md#subletmpsrestarting
      - alert: SubletPaused
        expr: sublet_paused == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "sublet on {{ $labels.instance }} has been paused for an hour."
          runbook: docs/runbooks.md#subletpaused
