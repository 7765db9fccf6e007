rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: unknown records are counted once, and a passing one wakes nobody
    interval: 1m
    input_series:
      - {series: 'idem_unknown_records{job="idem",instance="a"}', values: 0 1 1 0 200x10}
      - {series: 'idem_unknown_records{job="idem",instance="b"}', values: 0 1 1 0 200x10}
    alert_rule_test:
      - {alertname: IdemUnknownOutcomes, eval_time: 7m}
      - alertname: IdemUnknownOutcomes
        eval_time: 9m
        exp_alerts:
          - exp_labels: {job: idem, severity: critical}
            exp_annotations: {summary: 200 operations may or may not have happened, runbook: "docs/runbook.md#idemunknownoutcomes"}
  - name: one instance loses its store
    interval: 1m
    input_series:
      - {series: 'idem_store_up{job="idem",instance="a"}', values: 1x10}
      - {series: 'idem_store_up{job="idem",instance="b"}', values: 1 1 1 0x7}
      - {series: 'idem_pending_writes{job="idem",instance="b"}', values: 0 0 0 4x7}
    alert_rule_test:
      - {alertname: IdemStoreDown, eval_time: 3m}
      - alertname: IdemStoreDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: idem, severity: critical}
            exp_annotations: {summary: An instance cannot read its store, runbook: "docs/runbook.md#idemstoredown"}
      - {alertname: IdemPendingWrites, eval_time: 4m}
      - alertname: IdemPendingWrites
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: idem, instance: b, severity: critical}
            exp_annotations: {summary: b has 4 writes that a restart would lose, runbook: "docs/runbook.md#idempendingwrites"}
  - name: refusals count as a share of all requests
    interval: 1m
    input_series:
      - {series: 'idem_requests_total{job="idem",route="POST /pay",outcome="executed"}', values: 0+849x40}
      - {series: 'idem_requests_total{job="idem",route="POST /pay",outcome="overloaded"}', values: 0+100x40}
      - {series: 'idem_requests_total{job="idem",route="POST /pay",outcome="key-reused"}', values: 0+50x40}
      - {series: 'idem_requests_total{job="idem",route="POST /pay",outcome="store-unavailable"}', values: 0+1x40}
    alert_rule_test:
      - alertname: IdemRefusingRequests
        eval_time: 10m
        exp_alerts:
          - exp_labels: {job: idem, outcome: overloaded, severity: critical}
            exp_annotations: {summary: 10% of requests get overloaded, runbook: "docs/runbook.md#idemrefusingrequests"}
      - {alertname: IdemKeysMisused, eval_time: 10m}
      - alertname: IdemKeysMisused
        eval_time: 30m
        exp_alerts:
          - exp_labels: {job: idem, route: POST /pay, outcome: key-reused, severity: warning}
            exp_annotations: {summary: 5% of requests to POST /pay get key-reused, runbook: "docs/runbook.md#idemkeysmisused"}
  - name: a slow store, beside a quick one
    interval: 1m
    input_series:
      - {series: 'idem_store_call_seconds_bucket{job="slow",le="0.5"}', values: 0+90x20}
      - {series: 'idem_store_call_seconds_bucket{job="slow",le="1"}', values: 0+100x20}
      - {series: 'idem_store_call_seconds_bucket{job="slow",le="+Inf"}', values: 0+100x20}
      - {series: 'idem_store_call_seconds_bucket{job="quick",le="0.5"}', values: 0+100x20}
      - {series: 'idem_store_call_seconds_bucket{job="quick",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: IdemStoreSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: slow, severity: warning}
            exp_annotations: {summary: One store call in a hundred takes over half a second, runbook: "docs/runbook.md#idemstoreslow"}
  - name: a lost lock fires, and ends by itself
    interval: 1m
    input_series:
      - {series: 'idem_lock_losses_total{job="idem"}', values: 0 0 1x20}
    alert_rule_test:
      - alertname: IdemLocksLost
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: idem, severity: warning}
            exp_annotations: {summary: A lock was lost while its work was running, runbook: "docs/runbook.md#idemlockslost"}
      - {alertname: IdemLocksLost, eval_time: 15m}
