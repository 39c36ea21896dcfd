# Each alert has a section in docs/runbook.md and a case in alerts.test.yml. The scrape job must be named actonce.
#
# Every replica reports the whole fleet's gauges, so those take `max`. Counters are each replica's own, and take `sum`.
groups:
  - name: actonce
    rules:
      - alert: ActonceDown
        expr: absent(up{job="actonce"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica can be scraped.
          runbook: docs/runbook.md#actoncedown

      - alert: ActonceReplicaDown
        expr: up{job="actonce"} == 0 and on (job) up{job="actonce"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The replica {{ $labels.instance }} cannot be scraped.
          runbook: docs/runbook.md#actoncereplicadown

      # With several databases a replica stays ready while one is down, so nothing else would tell.
      - alert: ActonceDatabaseDown
        expr: min by (database) (actonce_database_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot use the database {{ $labels.database }}.
          runbook: docs/runbook.md#actoncedatabasedown

      # Most unknowns settle by themselves once their worker is back, so it waits.
      - alert: ActonceNeedsReview
        expr: max by (fleet) (actonce_needs_review) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Commands in the fleet {{ $labels.fleet }} need review: {{ $value }}."
          runbook: docs/runbook.md#actonceneedsreview

      # A counter appears with its first count, which `increase` misses. The second half catches that one.
      - alert: ActonceContradiction
        expr: >-
          sum by (fleet, type) (
            increase(actonce_contradictions_total[15m]) > 0
            or (actonce_contradictions_total unless last_over_time(actonce_contradictions_total[1d] offset 15m))
          )
        labels: { severity: critical }
        annotations:
          summary: A report on {{ $labels.type }} in the fleet {{ $labels.fleet }} disagrees with its recorded outcome.
          runbook: docs/runbook.md#actoncecontradiction

      # The three shares below need three cases, so that one mishap in a quiet fleet wakes nobody.
      - alert: ActonceOutcomesUnknown
        expr: >-
          (sum by (fleet, type) (increase(actonce_outcomes_total{state="unknown"}[15m])) >= 3)
          / sum by (fleet, type) (increase(actonce_outcomes_total[15m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.type }} in the fleet {{ $labels.fleet }} end unknown."
          runbook: docs/runbook.md#actonceoutcomesunknown

      - alert: ActonceCommandsExpiring
        expr: >-
          (sum by (fleet, type) (increase(actonce_outcomes_total{state="expired"}[15m])) >= 3)
          / sum by (fleet, type) (increase(actonce_outcomes_total[15m])) > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.type }} in the fleet {{ $labels.fleet }} expire unsent."
          runbook: docs/runbook.md#actoncecommandsexpiring

      - alert: ActonceCommandsFailing
        expr: >-
          (sum by (fleet, type) (increase(actonce_outcomes_total{state=~"failed|rejected"}[15m])) >= 3)
          / sum by (fleet, type) (increase(actonce_outcomes_total[15m])) > 0.1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.type }} in the fleet {{ $labels.fleet }} fail or are rejected."
          runbook: docs/runbook.md#actoncecommandsfailing

      - alert: ActonceBacklogOld
        expr: max by (fleet) (actonce_backlog_age_seconds{state="created"}) > 900
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A command in the fleet {{ $labels.fleet }} has waited {{ $value | humanizeDuration }}.
          runbook: docs/runbook.md#actoncebacklogold

      - alert: ActonceStreamLagging
        expr: histogram_quantile(0.9, sum by (fleet, le) (rate(actonce_stream_lag_seconds_bucket[5m]))) > 30
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A consumer of the fleet {{ $labels.fleet }} is more than 30 seconds behind.
          runbook: docs/runbook.md#actoncestreamlagging

      - alert: ActonceWorkerEventsRefused
        expr: sum by (fleet, cause) (increase(actonce_invalid_transitions_total[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Workers of the fleet {{ $labels.fleet }} keep sending events that are refused as {{ $labels.cause }}.
          runbook: docs/runbook.md#actonceworkereventsrefused
