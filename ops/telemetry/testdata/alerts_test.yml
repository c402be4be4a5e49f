# For promtool: each rule is silent at first, and then fires for the faulty series alone.
rule_files: [../alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'postern_route_state{database="shop",route="a",state="outage",instance="1"}', values: 1x10 }
      - { series: 'postern_route_state{database="shop",route="a",state="outage",instance="2"}', values: 1x10 }
      - { series: 'postern_route_state{database="shop",route="b",state="ok"}', values: 1x10 }
    alert_rule_test:
      - { alertname: PosternDestinationUnavailable, eval_time: 1m }
      - alertname: PosternDestinationUnavailable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { database: shop, route: a, severity: critical }
            exp_annotations:
              summary: "Route a cannot reach its destination"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#broker-outage
  - interval: 1m
    input_series:
      - { series: 'postern_route_state{database="shop",route="a",state="unserved"}', values: 1x10 }
      - { series: 'postern_route_state{database="shop",route="b",state="retired"}', values: 1x10 }
    alert_rule_test:
      - { alertname: PosternRouteUnserved, eval_time: 1m }
      - alertname: PosternRouteUnserved
        eval_time: 3m
        exp_alerts:
          - exp_labels: { database: shop, route: a, severity: critical }
            exp_annotations:
              summary: "No relay serves route a"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog
  - interval: 1m
    input_series:
      - { series: 'postern_route_oldest_pending_seconds{database="shop",route="a"}', values: 0+60x10 }
      - { series: 'postern_route_oldest_pending_seconds{database="shop",route="b"}', values: 1x10 }
    alert_rule_test:
      - { alertname: PosternBacklogOld, eval_time: 6m }
      - alertname: PosternBacklogOld
        eval_time: 9m
        exp_alerts:
          - exp_labels: { database: shop, route: a, severity: critical }
            exp_annotations:
              summary: "Route a has an event pending for over 5 minutes"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog
  - interval: 1m
    input_series:
      - { series: 'postern_route_events{database="shop",route="a",status="dead"}', values: 0 0 1 1 }
      - { series: 'postern_route_events{database="shop",route="b",status="pending"}', values: 9x3 }
    alert_rule_test:
      - { alertname: PosternDeadEvents, eval_time: 1m }
      - alertname: PosternDeadEvents
        eval_time: 2m
        exp_alerts:
          - exp_labels: { database: shop, route: a, severity: critical }
            exp_annotations:
              summary: "Route a has dead events, which hold back their keys"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#dead-event
  - interval: 1m
    input_series:
      - { series: 'postern_route_events{database="shop",route="a",status="failed"}', values: 1x40 }
      - { series: 'postern_route_events{database="shop",route="b",status="failed"}', values: 1x20 0x20 }
    alert_rule_test:
      - { alertname: PosternEventsFailing, eval_time: 25m }
      - alertname: PosternEventsFailing
        eval_time: 31m
        exp_alerts:
          - exp_labels: { database: shop, route: a, severity: warning }
            exp_annotations:
              summary: "Route a has had failing events for 30 minutes"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#dead-event
  - interval: 1m
    input_series:
      - { series: 'postern_relay_published_total{route="a",attempt="1"}', values: 0+100x20 }
      - { series: 'postern_relay_failures_total{route="a",kind="retryable"}', values: 0+10x20 }
      - { series: 'postern_relay_published_total{route="b",attempt="1"}', values: 0+100x20 }
      - { series: 'postern_relay_failures_total{route="b",kind="retryable"}', values: 0+1x20 }
      - { series: 'postern_relay_failures_total{route="b",kind="deferred"}', values: 0+50x20 }
    alert_rule_test:
      - { alertname: PosternErrorRateHigh, eval_time: 5m }
      - alertname: PosternErrorRateHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: { route: a, severity: warning }
            exp_annotations:
              summary: "Route a fails more than one message for every 20 that it publishes"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#broker-outage
  - interval: 1m
    input_series:
      - { series: 'postern_relay_latency_seconds_bucket{route="a",requeued="false",le="30"}', values: 0+50x20 }
      - { series: 'postern_relay_latency_seconds_bucket{route="a",requeued="false",le="60"}', values: 0+100x20 }
      - { series: 'postern_relay_latency_seconds_bucket{route="a",requeued="false",le="+Inf"}', values: 0+100x20 }
      - { series: 'postern_relay_latency_seconds_bucket{route="b",requeued="true",le="30"}', values: 0+50x20 }
      - { series: 'postern_relay_latency_seconds_bucket{route="b",requeued="true",le="60"}', values: 0+100x20 }
      - { series: 'postern_relay_latency_seconds_bucket{route="b",requeued="true",le="+Inf"}', values: 0+100x20 }
    alert_rule_test:
      - { alertname: PosternPublishSlow, eval_time: 5m }
      - alertname: PosternPublishSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: { route: a, severity: warning }
            exp_annotations:
              summary: "Route a takes over 30 s from enqueue to publish"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog
  - interval: 1m
    input_series:
      - { series: 'postern_relay_leases_total{route="a",change="taken_over"}', values: 0 1 1 1 1 2 3 4 4 }
      - { series: 'postern_relay_leases_total{route="b",change="acquired"}', values: 0+5x8 }
    alert_rule_test:
      - { alertname: PosternLeasesExpiring, eval_time: 4m }
      - alertname: PosternLeasesExpiring
        eval_time: 8m
        exp_alerts:
          - exp_labels: { route: a, severity: warning }
            exp_annotations:
              summary: "The lease of route a keeps expiring"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog
  - interval: 1m
    input_series:
      - { series: 'postern_consumer_events{database="shop",consumer="a",status="dead"}', values: 0 0 1 1 }
    alert_rule_test:
      - { alertname: PosternConsumerDeadMessages, eval_time: 1m }
      - alertname: PosternConsumerDeadMessages
        eval_time: 2m
        exp_alerts:
          - exp_labels: { database: shop, consumer: a, severity: critical }
            exp_annotations:
              summary: "Consumer a has dead messages, which hold back their keys"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stuck-consumer
  - interval: 1m
    input_series:
      - { series: 'postern_consumer_oldest_parked_seconds{database="shop",consumer="a"}', values: 0+60x40 }
    alert_rule_test:
      - { alertname: PosternConsumerStuck, eval_time: 29m }
      - alertname: PosternConsumerStuck
        eval_time: 32m
        exp_alerts:
          - exp_labels: { database: shop, consumer: a, severity: warning }
            exp_annotations:
              summary: "Consumer a has had a message parked for over 30 minutes"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stuck-consumer
  - interval: 1m
    input_series:
      - { series: 'postern_reconcile_findings{database="shop",check="a"}', values: 1x20 }
      - { series: 'postern_reconcile_findings{database="shop",check="b"}', values: 0x20 }
    alert_rule_test:
      - { alertname: PosternReconciliationFindings, eval_time: 10m }
      - alertname: PosternReconciliationFindings
        eval_time: 16m
        exp_alerts:
          - exp_labels: { database: shop, check: a, severity: warning }
            exp_annotations:
              summary: "The check a has findings"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#missing-downstream-effect
  - interval: 1m
    input_series:
      - { series: 'postern_database_up{database="shop",instance="1"}', values: 0x10 }
      - { series: 'postern_database_up{database="shop",instance="2"}', values: 1x4 0x5 }
    alert_rule_test:
      - { alertname: PosternDatabaseUnreachable, eval_time: 4m }
      - alertname: PosternDatabaseUnreachable
        eval_time: 8m
        exp_alerts:
          - exp_labels: { database: shop, severity: critical }
            exp_annotations:
              summary: "No instance can read the status of database shop"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#database-failover-and-restore
  - interval: 1m
    input_series:
      - { series: 'postern_database_up{database="shop"}', values: 1 1 stale }
    alert_rule_test:
      - { alertname: PosternMetricsAbsent, eval_time: 4m }
      - alertname: PosternMetricsAbsent
        eval_time: 9m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "No instance reports Postern's gauges, so the other alerts cannot fire"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog
  - interval: 1m
    input_series:
      - { series: 'postern_consumer_state{database="shop",consumer="a",state="stopped"}', values: 1x10 }
      - { series: 'postern_consumer_state{database="shop",consumer="b",state="paused"}', values: 1x10 }
    alert_rule_test:
      - { alertname: PosternConsumerStopped, eval_time: 4m }
      - alertname: PosternConsumerStopped
        eval_time: 6m
        exp_alerts:
          - exp_labels: { database: shop, consumer: a, severity: warning }
            exp_annotations:
              summary: "No instance of consumer a is running"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stuck-consumer
  - interval: 1m
    input_series:
      - { series: 'postern_consumer_lost_messages{database="shop",consumer="a"}', values: 0 0 100 }
    alert_rule_test:
      - { alertname: PosternConsumerLostMessages, eval_time: 1m }
      - alertname: PosternConsumerLostMessages
        eval_time: 2m
        exp_alerts:
          - exp_labels: { database: shop, consumer: a, severity: critical }
            exp_annotations:
              summary: "A broker dropped messages before consumer a had them"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#missing-downstream-effect
  - interval: 1m
    input_series:
      - { series: 'postern_route_stalled_seconds{database="shop",route="a",event_id="e1"}', values: 60+60x10 }
    alert_rule_test:
      - { alertname: PosternRouteStalled, eval_time: 0m }
      - alertname: PosternRouteStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: { database: shop, route: a, event_id: e1, severity: critical }
            exp_annotations:
              summary: "Route a delivers nothing; its oldest event is e1"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stall
  - interval: 1m
    input_series:
      - { series: 'postern_consumer_stalled_seconds{database="shop",consumer="a",event_id="e1"}', values: 60+60x10 }
    alert_rule_test:
      - { alertname: PosternConsumerStalled, eval_time: 0m }
      - alertname: PosternConsumerStalled
        eval_time: 2m
        exp_alerts:
          - exp_labels: { database: shop, consumer: a, event_id: e1, severity: critical }
            exp_annotations:
              summary: "Consumer a, or an instance of it, finishes nothing; its oldest message is e1"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stall
  - interval: 1m
    input_series:
      - { series: 'postern_route_lanes{database="shop",route="a",state="stalled"}', values: 2x10 }
      - { series: 'postern_route_lanes{database="shop",route="b",state="backlog"}', values: 2x10 }
      - { series: 'postern_consumer_lanes{database="shop",consumer="c",state="stalled"}', values: 0x10 }
    alert_rule_test:
      - { alertname: PosternLanesStalled, eval_time: 0m }
      - alertname: PosternLanesStalled
        eval_time: 6m
        exp_alerts:
          - exp_labels: { database: shop, route: a, severity: warning }
            exp_annotations:
              summary: "a has stalled lanes"
              runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stall
