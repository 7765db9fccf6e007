# Each alert has an entry in docs/runbook.md.
groups:
  - name: idem
    rules:
      - alert: IdemUnknownOutcomes
        # Every instance counts the same store, hence max.
        expr: max by (job) (idem_unknown_records) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} operations may or may not have happened"
          runbook: docs/runbook.md#idemunknownoutcomes
      - alert: IdemStoreDown
        expr: max by (job) (idem_store_up == bool 0) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: An instance cannot read its store
          runbook: docs/runbook.md#idemstoredown
      - alert: IdemRefusingRequests
        expr: |
          sum by (job, outcome) (rate(idem_requests_total{outcome=~"store-unavailable|overloaded|upstream-unavailable"}[5m]))
            / on (job) group_left sum by (job) (rate(idem_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get {{ $labels.outcome }}"
          runbook: docs/runbook.md#idemrefusingrequests
      - alert: IdemPendingWrites
        expr: idem_pending_writes > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value }} writes that a restart would lose"
          runbook: docs/runbook.md#idempendingwrites
      - alert: IdemStoreSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(idem_store_call_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One store call in a hundred takes over half a second
          runbook: docs/runbook.md#idemstoreslow
      - alert: IdemKeysMisused
        expr: |
          sum by (job, route, outcome) (rate(idem_requests_total{outcome=~"key-reused|caller-mismatch"}[15m]))
            / on (job, route) group_left sum by (job, route) (rate(idem_requests_total[15m])) > 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests to {{ $labels.route }} get {{ $labels.outcome }}"
          runbook: docs/runbook.md#idemkeysmisused
      - alert: IdemLocksLost
        expr: sum by (job) (increase(idem_lock_losses_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A lock was lost while its work was running
          runbook: docs/runbook.md#idemlockslost
