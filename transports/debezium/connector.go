package debezium

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/wire"
)

// Connector is, as JSON, the body of Kafka Connect's POST /connectors.
type Connector struct {
	Name   string            `json:"name"`
	Config map[string]string `json:"config"`
}

// Connector returns the connector for a route that [Admin.Start] has handed over.
//
// It names the Admin's own host, database and user, and no password. Settings add
// to it or replace those, as "database.password" and "max.batch.size" do. A setting
// that delivery depends on cannot be replaced.
func (a *Admin) Connector(ctx context.Context, route string, settings map[string]string) (Connector, error) {
	var connector Connector
	err := a.db.Read(ctx, func(tx *bounded.Tx) error {
		h, err := find(tx, route)
		if err != nil {
			return err
		} else if h.State != Active || h.Health == HealthLost {
			return fmt.Errorf("its hand-over is %s and its slot is %s, so no connector may start", h.State, h.Health)
		}
		var database string
		if err := tx.Row(`SELECT current_database()`, nil).Scan(&database); err != nil {
			return err
		}
		if err := CheckSettings(settings); err != nil {
			return err
		}
		config := defaultSettings(a.conn, database, h.Slot)
		maps.Copy(config, settings)
		maps.Copy(config, fixedSettings(a.db.Schema, h.Slot))
		connector = Connector{Name: h.Slot, Config: config}
		return nil
	})
	return connector, a.explain(fmt.Sprintf("connector for %q", route), err)
}

// CheckSettings returns the error that [Admin.Connector] would give for settings,
// for callers that want it before they start a hand-over.
func CheckSettings(settings map[string]string) error {
	fixed := fixedSettings(pg.DefaultSchema, "")
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		_, isFixed := fixed[name]
		if isFixed || name == "name" || slices.ContainsFunc(unsafePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }) {
			return fmt.Errorf("the setting %q is not allowed, because it could lose, change or reorder events", name)
		}
	}
	return nil
}

// unsafePrefixes start the settings that filter, reshape or skip.
var unsafePrefixes = []string{
	"transforms", "predicates", "column.", "table.", "schema.include", "schema.exclude", "skipped.operations",
	"flush.lsn.source", "offset.mismatch.", "internal.", "producer.override.partitioner.",
}

func defaultSettings(conn *pgx.ConnConfig, database, slot string) map[string]string {
	return map[string]string{
		"database.hostname":     conn.Host,
		"database.port":         strconv.Itoa(int(conn.Port)),
		"database.dbname":       database,
		"database.user":         conn.User,
		"database.sslmode":      sslMode(conn),
		"topic.prefix":          slot,
		"heartbeat.interval.ms": "1000",
		"poll.interval.ms":      "50",
	}
}

const (
	stringConverter = "org.apache.kafka.connect.storage.StringConverter"

	// Debezium would make a missing slot anew, and carry on without the events
	// that the old one held. It splits this setting at single semicolons.
	requireSlotSQL = `DO $$ BEGIN IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '%s') ` +
		`THEN RAISE 'postern: the slot of this connector is gone, so delete the connector';; END IF;; END $$`
)

// headerPlacements has the event router send the relay's headers, each from its column.
func headerPlacements() string {
	placements := []string{"content_type:header:" + wire.ContentType, "id:header:" + wire.WatermillUUID}
	for _, a := range wire.Attributes {
		if a.Column != "" {
			placements = append(placements, a.Column+":header:"+a.Header(wire.Kafka))
		}
		if a.Unprefixed {
			placements = append(placements, a.Column+":header:"+a.Name)
		}
	}
	return strings.Join(placements, ",")
}

func fixedSettings(schema pg.Schema, slot string) map[string]string {
	return map[string]string{
		"connector.class":             "io.debezium.connector.postgresql.PostgresConnector",
		"plugin.name":                 "pgoutput",
		"slot.name":                   slot,
		"slot.drop.on.stop":           "false",
		"publication.name":            slot,
		"publication.autocreate.mode": "disabled",
		"database.initial.statements": fmt.Sprintf(requireSlotSQL, slot),
		"table.include.list":          javaLiteral(string(schema)) + `\.outbox`,
		"heartbeat.action.query":      outboxdb.Heartbeat(schema),
		// A snapshot would ignore the publication's filter.
		"snapshot.mode": "no_data",

		// The slot moves only past what Kafka has.
		"lsn.flush.mode":                         "connector",
		"errors.tolerance":                       "none",
		"event.processing.failure.handling.mode": "fail",
		"producer.override.acks":                 "all",
		"producer.override.enable.idempotence":   "true",

		"binary.handling.mode":                    "bytes",
		"extended.headers.enabled":                "false",
		"key.converter":                           stringConverter,
		"header.converter":                        stringConverter,
		"value.converter":                         "io.debezium.converters.BinaryDataConverter",
		"value.converter.delegate.converter.type": stringConverter, // for heartbeats

		"transforms":                                          "outbox,specversion",
		"transforms.outbox.type":                              "io.debezium.transforms.outbox.EventRouter",
		"transforms.outbox.table.field.event.id":              "id",
		"transforms.outbox.table.field.event.key":             "partition_key",
		"transforms.outbox.table.field.event.payload":         "payload",
		"transforms.outbox.table.fields.additional.placement": headerPlacements(),
		"transforms.outbox.route.by.field":                    "topic",
		"transforms.outbox.route.topic.replacement":           "${routedByValue}",
		"transforms.specversion.type":                         "org.apache.kafka.connect.transforms.InsertHeader",
		"transforms.specversion.header":                       wire.Kafka.Prefix() + wire.SpecVersion,
		// Connect reads this as a float and writes "1.0". It would write 1.0 as "1".
		"transforms.specversion.value.literal": "1.00000000001",
	}
}

// javaLiteral returns a Java regular expression for s, with no comma to split at.
func javaLiteral(s string) string {
	var pattern strings.Builder
	for _, r := range s {
		if r == '_' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			pattern.WriteRune(r)
		} else {
			fmt.Fprintf(&pattern, `\x{%x}`, r)
		}
	}
	return pattern.String()
}

// sslMode reads back the sslmode of a parsed URL, so that the connector is no
// less strict.
func sslMode(conn *pgx.ConnConfig) string {
	switch tls := conn.TLSConfig; {
	case tls == nil:
		return "disable"
	case slices.ContainsFunc(conn.Fallbacks, func(f *pgconn.FallbackConfig) bool { return f.TLSConfig == nil }):
		return "prefer"
	case !tls.InsecureSkipVerify:
		return "verify-full"
	case tls.VerifyPeerCertificate != nil:
		return "verify-ca"
	}
	return "require"
}
