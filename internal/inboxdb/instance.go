package inboxdb

import (
	"strconv"
	"time"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/pg/bounded"
	"github.com/postern/postern/internal/stall"
)

// An instance that has not stopped cleanly is listed for this long after its last heartbeat.
const listedSQL = `interval '10 minutes'`

// Beat stores an instance's heartbeat and report. It returns each [ParkRequest] that
// operators have made since the last.
func (c *Consumer) Beat(tx Tx, instance string, report stall.Report) (toPark []string, err error) {
	toPark, err = scanJSON[string](tx.QueryRow(c.sql(`WITH expired AS (
			DELETE FROM @schema@.inbox_instance WHERE id IN (
				SELECT id FROM @schema@.inbox_instance WHERE seen_at < now() - `+listedSQL+` AND id <> $2::text FOR UPDATE SKIP LOCKED)
		), beat AS (
			INSERT INTO @schema@.inbox_instance VALUES ($2::text, $1::text, now(), nullif($3::bytea, ''))
			ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, report = excluded.report, to_park = NULL)
		SELECT coalesce((SELECT to_json(to_park) FROM @schema@.inbox_instance WHERE id = $2::text), '[]')::text`),
		c.settings.Name, instance, bytea(report.Encode())))
	return toPark, err
}

// Leave records that an instance has stopped.
func (c *Consumer) Leave(tx Tx, instance string) error {
	return tx.Exec(c.sql(`DELETE FROM @schema@.inbox_instance WHERE id = $1::text`), instance)
}

// Knows reports whether a message has a record.
func (c *Consumer) Knows(tx Tx, name Name) (known bool, err error) {
	err = tx.QueryRow(c.sql(`SELECT EXISTS (SELECT FROM @schema@.inbox_event WHERE `+namedSQL+`)`), c.settings.Name, name.Source, name.ID).Scan(&known)
	return known, err
}

// StalledLane is a lane whose parked messages wait while it finishes nothing, with the oldest of them.
type StalledLane struct {
	Topic, Tenant string
	stall.Event
	// Whole says that its consumer has finished nothing either.
	Whole bool
}

// Name returns the one that operators see.
func (l StalledLane) Name() string { return lanes.ID{Name: l.Topic, Tenant: l.Tenant}.String() }

// Stalls returns the stalled lanes, oldest first.
func (c *Consumer) Stalls(tx Tx) ([]StalledLane, error) {
	return scanJSON[StalledLane](tx.QueryRow(c.sql(`SELECT coalesce(json_agg(s), '[]')::text
		FROM @schema@.inbox_stall(`+presentName+`, $2::text::interval, false) s`), c.settings.Name, interval(stall.After)))
}

// Stalls is [Consumer.Stalls]. withDead takes in the DEAD messages that hold others.
func Stalls(tx *bounded.Tx, consumer string, withDead bool) ([]StalledLane, error) {
	return bounded.Structs[StalledLane](tx, `SELECT * FROM @schema@.inbox_stall(@consumer, @after::interval, @dead::boolean)`,
		bounded.Args{"consumer": consumer, "after": stall.After, "dead": withDead})
}

// Instance is a consumer instance that has not stopped cleanly.
type Instance struct {
	ID, Consumer string
	SeenAt       time.Time
	Running      bool
	// Report is for [stall.Decode].
	Report []byte
}

// Instances returns them by consumer and id.
func Instances(tx *bounded.Tx) ([]Instance, error) {
	return bounded.Structs[Instance](tx, `
		SELECT id, coalesce(l.successor, i.name) AS consumer, seen_at, `+runningSQL+` AS running, report
		FROM @schema@.inbox_instance i LEFT JOIN @schema@.inbox_lineage l ON l.consumer = i.name
		WHERE seen_at > now() - `+listedSQL+` ORDER BY 2, 1`, nil)
}

// ParkRequest names a message of a report. Two sources may use one id.
func ParkRequest(e stall.Event) string { return strconv.QuoteToASCII(e.Source) + e.ID }

// AskToPark gives an instance some results of [ParkRequest].
func AskToPark(tx *bounded.Tx, instance string, requests []string) error {
	_, err := tx.Exec(`UPDATE @schema@.inbox_instance SET to_park = ARRAY(SELECT DISTINCT unnest(to_park || @requests::text[])) WHERE id = @id`,
		bounded.Args{"id": instance, "requests": requests})
	return err
}

// AskToYield asks the running instances to cancel the handlers that have parked messages
// with these ids. An empty consumer or source stands for any.
func AskToYield(tx *bounded.Tx, consumer, source string, ids []string) error {
	parked, err := bounded.Structs[Ref](tx, `SELECT consumer, source_service AS source, event_id AS id FROM @schema@.inbox_parked
		WHERE event_id = ANY (@ids::text[]) AND @consumer::text IN ('', consumer) AND @source::text IN ('', source_service) AND status <> 'DEAD'`,
		bounded.Args{"ids": ids, "consumer": consumer, "source": source})
	if err != nil || len(parked) == 0 {
		return err
	}
	requests := map[string][]string{}
	for _, ref := range parked {
		requests[ref.Consumer] = append(requests[ref.Consumer], ParkRequest(stall.Event{Source: ref.Source, ID: ref.ID}))
	}
	instances, err := Instances(tx)
	for _, i := range instances {
		if err == nil && i.Running && requests[i.Consumer] != nil {
			err = AskToPark(tx, i.ID, requests[i.Consumer])
		}
	}
	return err
}

// EraseReports removes the instances' reports, which may quote errors. What is still so is
// written again within seconds.
func EraseReports(tx *bounded.Tx) error {
	_, err := tx.Exec(`UPDATE @schema@.inbox_instance SET report = NULL WHERE report IS NOT NULL`, nil)
	return err
}
