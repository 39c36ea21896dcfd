# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: all replicas down is an outage, and one is not
    interval: 1m
    input_series:
      - series: up{job="actonce", instance="a"}
        values: 1x4 0x30
      - series: up{job="actonce", instance="b"}
        values: 1x19 0x15
    alert_rule_test:
      - { alertname: ActonceDown, eval_time: 21m }
      - alertname: ActonceDown
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No replica can be scraped.
              runbook: docs/runbook.md#actoncedown

  - name: a database that one replica cannot use is named
    interval: 1m
    input_series:
      - series: actonce_database_up{database="main", instance="a"}
        values: 1x10
      - series: actonce_database_up{database="1", instance="a"}
        values: 1x4 0x5
      - series: actonce_database_up{database="1", instance="b"}
        values: 1x10
    alert_rule_test:
      - { alertname: ActonceDatabaseDown, eval_time: 6m }
      - alertname: ActonceDatabaseDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, database: "1" }
            exp_annotations:
              summary: A replica cannot use the database 1.
              runbook: docs/runbook.md#actoncedatabasedown

  - name: a job with no targets is an outage
    interval: 1m
    input_series:
      - series: up{job="other"}
        values: 1x5
    alert_rule_test:
      - alertname: ActonceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No replica can be scraped.
              runbook: docs/runbook.md#actoncedown

  - name: one replica down warns until the outage takes over
    interval: 1m
    input_series:
      - series: up{job="actonce", instance="a"}
        values: 1x4 0x30
      - series: up{job="actonce", instance="b"}
        values: 1x19 0x15
    alert_rule_test:
      - { alertname: ActonceReplicaDown, eval_time: 8m }
      - alertname: ActonceReplicaDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: actonce, instance: a }
            exp_annotations:
              summary: The replica a cannot be scraped.
              runbook: docs/runbook.md#actoncereplicadown
      - { alertname: ActonceReplicaDown, eval_time: 30m }

  - name: review is counted once, and only if it does not settle by itself
    interval: 1m
    input_series:
      - series: actonce_needs_review{fleet="shop", instance="a"}
        values: 2x15
      - series: actonce_needs_review{fleet="shop", instance="b"}
        values: 2x15
      - series: actonce_needs_review{fleet="settles", instance="a"}
        values: 1x5 0x10
    alert_rule_test:
      - { alertname: ActonceNeedsReview, eval_time: 5m }
      - alertname: ActonceNeedsReview
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, fleet: shop }
            exp_annotations:
              summary: "Commands in the fleet shop need review: 2."
              runbook: docs/runbook.md#actonceneedsreview

  - name: the first contradiction fires, as does a later one, and a gap in scraping does not
    interval: 1m
    input_series:
      - series: actonce_contradictions_total{fleet="shop", type="dose"}
        values: _x5 1x34 2x19 _x30 2x10
    alert_rule_test:
      - { alertname: ActonceContradiction, eval_time: 4m }
      - alertname: ActonceContradiction
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, fleet: shop, type: dose }
            exp_annotations:
              summary: A report on dose in the fleet shop disagrees with its recorded outcome.
              runbook: docs/runbook.md#actoncecontradiction
      - { alertname: ActonceContradiction, eval_time: 30m }
      - alertname: ActonceContradiction
        eval_time: 41m
        exp_alerts:
          - exp_labels: { severity: critical, fleet: shop, type: dose }
            exp_annotations:
              summary: A report on dose in the fleet shop disagrees with its recorded outcome.
              runbook: docs/runbook.md#actoncecontradiction
      - { alertname: ActonceContradiction, eval_time: 58m }
      - { alertname: ActonceContradiction, eval_time: 92m }

  - name: many unknowns fire, and a small share or a single one does not
    interval: 1m
    input_series:
      - series: actonce_outcomes_total{fleet="shop", type="dose", state="unknown", instance="a"}
        values: 0+2x20
      - series: actonce_outcomes_total{fleet="shop", type="dose", state="succeeded", instance="b"}
        values: 0+8x20
      - series: actonce_outcomes_total{fleet="shop", type="busy", state="unknown", instance="a"}
        values: 0+4x20
      - series: actonce_outcomes_total{fleet="shop", type="busy", state="succeeded", instance="a"}
        values: 0+96x20
      - series: actonce_outcomes_total{fleet="shop", type="quiet", state="unknown", instance="a"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: ActonceOutcomesUnknown, eval_time: 5m }
      - alertname: ActonceOutcomesUnknown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, fleet: shop, type: dose }
            exp_annotations:
              summary: 20% of dose in the fleet shop end unknown.
              runbook: docs/runbook.md#actonceoutcomesunknown

  - name: many expiries fire, and a small share or a single one does not
    interval: 1m
    input_series:
      - series: actonce_outcomes_total{fleet="shop", type="dose", state="expired", instance="a"}
        values: 0+2x20
      - series: actonce_outcomes_total{fleet="shop", type="dose", state="succeeded", instance="b"}
        values: 0+8x20
      - series: actonce_outcomes_total{fleet="shop", type="busy", state="expired", instance="a"}
        values: 0+9x20
      - series: actonce_outcomes_total{fleet="shop", type="busy", state="succeeded", instance="a"}
        values: 0+91x20
      - series: actonce_outcomes_total{fleet="shop", type="quiet", state="expired", instance="a"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: ActonceCommandsExpiring, eval_time: 5m }
      - alertname: ActonceCommandsExpiring
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, fleet: shop, type: dose }
            exp_annotations:
              summary: 20% of dose in the fleet shop expire unsent.
              runbook: docs/runbook.md#actoncecommandsexpiring

  - name: failures and rejections count together
    interval: 1m
    input_series:
      - series: actonce_outcomes_total{fleet="shop", type="dose", state="failed", instance="a"}
        values: 0+1x20
      - series: actonce_outcomes_total{fleet="shop", type="dose", state="rejected", instance="a"}
        values: 0+1x20
      - series: actonce_outcomes_total{fleet="shop", type="dose", state="succeeded", instance="b"}
        values: 0+8x20
      - series: actonce_outcomes_total{fleet="shop", type="busy", state="failed", instance="a"}
        values: 0+9x20
      - series: actonce_outcomes_total{fleet="shop", type="busy", state="succeeded", instance="a"}
        values: 0+91x20
      - series: actonce_outcomes_total{fleet="shop", type="quiet", state="failed", instance="a"}
        values: 0x9 1x10
    alert_rule_test:
      - { alertname: ActonceCommandsFailing, eval_time: 5m }
      - alertname: ActonceCommandsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, fleet: shop, type: dose }
            exp_annotations:
              summary: 20% of dose in the fleet shop fail or are rejected.
              runbook: docs/runbook.md#actoncecommandsfailing

  - name: a long wait fires, and a long action does not
    interval: 1m
    input_series:
      - series: actonce_backlog_age_seconds{fleet="shop", state="created"}
        values: 0+60x30
      - series: actonce_backlog_age_seconds{fleet="updates", state="executing"}
        values: 0+60x30
    alert_rule_test:
      - { alertname: ActonceBacklogOld, eval_time: 20m }
      - alertname: ActonceBacklogOld
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, fleet: shop }
            exp_annotations:
              summary: A command in the fleet shop has waited 25m 0s.
              runbook: docs/runbook.md#actoncebacklogold

  - name: a consumer that stays behind fires, and one that catches up does not
    interval: 1m
    input_series:
      - series: actonce_stream_lag_seconds_bucket{fleet="shop", le="30"}
        values: 0x20
      - series: actonce_stream_lag_seconds_bucket{fleet="shop", le="120"}
        values: 0+10x20
      - series: actonce_stream_lag_seconds_bucket{fleet="shop", le="+Inf"}
        values: 0+10x20
      - series: actonce_stream_lag_seconds_bucket{fleet="replay", le="30"}
        values: 0x4 10+10x15
      - series: actonce_stream_lag_seconds_bucket{fleet="replay", le="120"}
        values: 0+10x20
      - series: actonce_stream_lag_seconds_bucket{fleet="replay", le="+Inf"}
        values: 0+10x20
    alert_rule_test:
      - { alertname: ActonceStreamLagging, eval_time: 10m }
      - alertname: ActonceStreamLagging
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, fleet: shop }
            exp_annotations:
              summary: A consumer of the fleet shop is more than 30 seconds behind.
              runbook: docs/runbook.md#actoncestreamlagging

  - name: refusals that go on fire, and a burst does not
    interval: 1m
    input_series:
      - series: actonce_invalid_transitions_total{fleet="shop", cause="outside_limits"}
        values: 0+1x20
      - series: actonce_invalid_transitions_total{fleet="shop", cause="unknown_command"}
        values: 0 50x19
    alert_rule_test:
      - { alertname: ActonceWorkerEventsRefused, eval_time: 10m }
      - alertname: ActonceWorkerEventsRefused
        eval_time: 17m
        exp_alerts:
          - exp_labels: { severity: warning, fleet: shop, cause: outside_limits }
            exp_annotations:
              summary: Workers of the fleet shop keep sending events that are refused as outside_limits.
              runbook: docs/runbook.md#actonceworkereventsrefused
