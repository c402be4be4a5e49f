# Prometheus alert rules for Postern. Every relay reports the same gauges for
# its database, so the rules take the maximum over instances.
groups:
  - name: postern
    rules:
      - alert: PosternRouteStalled
        expr: max by (database, route, event_id) (postern_route_stalled_seconds)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Route {{ $labels.route }} delivers nothing; its oldest event is {{ $labels.event_id }}"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stall

      - alert: PosternConsumerStalled
        expr: max by (database, consumer, event_id) (postern_consumer_stalled_seconds)
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Consumer {{ $labels.consumer }}, or an instance of it, finishes nothing; its oldest message is {{ $labels.event_id }}"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stall

      - alert: PosternLanesStalled
        expr: max by (database, route, consumer) (postern_route_lanes{state="stalled"} or postern_consumer_lanes{state="stalled"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.route }}{{ $labels.consumer }} has stalled lanes"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stall

      - alert: PosternDestinationUnavailable
        expr: max by (database, route) (postern_route_state{state="outage"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Route {{ $labels.route }} cannot reach its destination"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#broker-outage

      - alert: PosternRouteUnserved
        expr: max by (database, route) (postern_route_state{state="unserved"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No relay serves route {{ $labels.route }}"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog

      - alert: PosternBacklogOld
        expr: max by (database, route) (postern_route_oldest_pending_seconds) > 300
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Route {{ $labels.route }} has an event pending for over 5 minutes"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog

      - alert: PosternDeadEvents
        expr: max by (database, route) (postern_route_events{status="dead"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "Route {{ $labels.route }} has dead events, which hold back their keys"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#dead-event

      - alert: PosternEventsFailing
        expr: max by (database, route) (postern_route_events{status="failed"}) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} has had failing events for 30 minutes"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#dead-event

      - alert: PosternErrorRateHigh
        expr: |
          sum by (route) (rate(postern_relay_failures_total{kind!="deferred"}[5m]))
            > 0.05 * sum by (route) (rate(postern_relay_published_total[5m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} fails more than one message for every 20 that it publishes"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#broker-outage

      - alert: PosternPublishSlow
        expr: |
          histogram_quantile(0.99, sum by (route, le) (rate(postern_relay_latency_seconds_bucket{requeued="false"}[5m]))) > 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} takes over 30 s from enqueue to publish"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog

      - alert: PosternLeasesExpiring
        expr: sum by (route) (increase(postern_relay_leases_total{change="taken_over"}[15m])) > 2
        labels: { severity: warning }
        annotations:
          summary: "The lease of route {{ $labels.route }} keeps expiring"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog

      - alert: PosternConsumerDeadMessages
        expr: max by (database, consumer) (postern_consumer_events{status="dead"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "Consumer {{ $labels.consumer }} has dead messages, which hold back their keys"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stuck-consumer

      - alert: PosternConsumerLostMessages
        expr: max by (database, consumer) (postern_consumer_lost_messages) > 0
        labels: { severity: critical }
        annotations:
          summary: "A broker dropped messages before consumer {{ $labels.consumer }} had them"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#missing-downstream-effect

      - alert: PosternConsumerStuck
        expr: max by (database, consumer) (postern_consumer_oldest_parked_seconds) > 1800
        labels: { severity: warning }
        annotations:
          summary: "Consumer {{ $labels.consumer }} has had a message parked for over 30 minutes"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stuck-consumer

      - alert: PosternConsumerStopped
        expr: max by (database, consumer) (postern_consumer_state{state="stopped"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "No instance of consumer {{ $labels.consumer }} is running"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#stuck-consumer

      - alert: PosternReconciliationFindings
        expr: max by (database, check) (postern_reconcile_findings) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The check {{ $labels.check }} has findings"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#missing-downstream-effect

      - alert: PosternDatabaseUnreachable
        expr: max by (database) (postern_database_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No instance can read the status of database {{ $labels.database }}"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#database-failover-and-restore

      - alert: PosternMetricsAbsent
        expr: absent(postern_database_up)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No instance reports Postern's gauges, so the other alerts cannot fire"
          runbook_url: https://github.com/postern/postern/blob/main/docs/runbooks.md#growing-backlog
