// Package telemetry reports on Postern through OpenTelemetry.
//
// [Telemetry.RelayHooks] and [Telemetry.InboxHooks] count and trace what this
// process does. [Telemetry.Observe] adds gauges of what the database holds, such
// as the backlog. The file alerts.yml has Prometheus rules for both.
package telemetry
