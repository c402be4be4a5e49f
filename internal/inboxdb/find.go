package inboxdb

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
)

// storedSQL is the messages that are stored whole: the parked and the discarded.
const storedSQL = `(SELECT event_id, consumer, source_service, partition_key, aggregate_version, last_error_code, parked_at,
		envelope, payload, status, next_attempt_at FROM @schema@.inbox_parked
	UNION ALL SELECT event_id, consumer, source_service, partition_key, aggregate_version, last_error_code, parked_at,
		envelope, payload, 'DISCARDED', NULL FROM @schema@.inbox_discarded)`

var parkedStatuses = []string{"FAILED", "DEAD", "HELD", "SCHEDULED"}

// Ref identifies a message among all consumers'.
type Ref struct{ Consumer, Source, ID string }

// Message is what a report shows of a message. Fields that are not known are zero.
type Message struct {
	Ref
	Status, Type, Topic, Key           string
	Tenant, AggregateID, CorrelationID string
	AggregateVersion                   int64
	// Receipt is its place at the broker, in words.
	Receipt string

	ReceivedAt time.Time
	// One of FinishedAt and ParkedAt is set: its time in the order of the [Walk].
	FinishedAt, ParkedAt *time.Time
	NextAttemptAt        *time.Time

	Attempts                int
	ErrorCode, ErrorMessage string
	// BlockedBy is the id of the message that a HELD one waits for, unless that only waits its turn too.
	BlockedBy string
	// Erased says that it is discarded, and its content is gone.
	Erased                bool
	Duplicates, Conflicts int64
}

// Filter selects the messages that match all of its fields that are set.
type Filter struct {
	IDs, Statuses                                 []string
	Consumer, Type, Source, Topic                 string
	Tenant, AggregateID, CorrelationID, ErrorCode string
	// Cause is the [pg.CauseSQL] of a parked message's error.
	Cause string
	// Since and Until bound when it was received.
	Since, Until time.Time
	// Horizon keeps a search that no index serves to the messages that are parked, or
	// were finished since then.
	Horizon time.Time
}

// Walk is one page of messages, in the order of when they were finished or else
// parked, which is that of the indexes.
type Walk struct {
	After     *Place
	Ascending bool
	Limit     int
	// ByParking takes only those that are stored whole, unless the filter has ids or a
	// correlation id. It orders a discarded one by when it was parked, as its retry must.
	ByParking bool
}

// Place is a message's place in a [Walk].
type Place struct {
	At time.Time
	Ref
}

// Find returns a page of messages.
func Find(tx *bounded.Tx, f Filter, walk Walk) ([]Message, error) {
	w := f.where()
	direction, after := bounded.Order(walk.Ascending)
	if walk.After != nil {
		at := w.Arg(walk.After.At) + "::timestamptz"
		w.And("e.at" + strings.TrimRight(after, " ") + "= " + at)
		w.And("(e.at, e.consumer, e.source_service, e.event_id)" + after +
			"(" + strings.Join([]string{at, w.Arg(walk.After.Consumer), w.Arg(walk.After.Source), w.Arg(walk.After.ID)}, ", ") + ")")
	}
	order := " ORDER BY " + strings.Join([]string{"e.at", "e.consumer", "e.source_service", "e.event_id"}, direction+", ") + direction
	limit := " LIMIT " + strconv.Itoa(walk.Limit)

	sources, err := candidates(tx, f, w, walk.ByParking)
	for i, source := range sources {
		sources[i] = `(SELECT * FROM (` + source + `) e WHERE ` + w.String() + order + limit + `)`
	}
	if len(sources) == 0 {
		return nil, err
	}
	return bounded.Structs[Message](tx, `
		SELECT e.event_id AS id, e.consumer, e.status, e.event_type AS type, e.source_service AS source,
		       coalesce(e.topic, '') AS topic, coalesce(p.partition_key, '') AS key, coalesce(e.tenant_id, '') AS tenant,
		       coalesce(e.aggregate_id, '') AS aggregate_id, coalesce(p.aggregate_version, 0) AS aggregate_version,
		       coalesce(e.correlation_id, '') AS correlation_id, e.received_at,
		       CASE WHEN e.at = e.processed_at THEN e.at END AS finished_at,
		       CASE WHEN e.at = p.parked_at THEN e.at END AS parked_at, e.status = 'DISCARDED' AND p.event_id IS NULL AS erased,
		       p.next_attempt_at, e.attempt_count AS attempts,
		       coalesce(p.last_error_code, '') AS error_code, coalesce(e.last_error, '') AS error_message,
		       e.duplicate_count AS duplicates,
		       concat_ws(' ', e.broker, e.topic, 'partition ' || e.broker_partition, 'offset ' || e.broker_offset) AS receipt,
		       (SELECT count(*) FROM @schema@.inbox_conflict p WHERE `+sameMessageSQL+`) AS conflicts,
		       coalesce((SELECT CASE WHEN h.status <> 'HELD' OR h.early_since IS NOT NULL THEN nullif(h.event_id, e.event_id) END
		                 FROM @schema@.inbox_parked h
		                 WHERE p.status = 'HELD' AND h.consumer = p.consumer AND h.line IS NOT NULL
		                   AND @schema@.inbox_key(h.source_service, h.partition_key) = @schema@.inbox_key(p.source_service, p.partition_key)
		                 ORDER BY h.line, h.aggregate_version, h.id LIMIT 1), '') AS blocked_by
		FROM (SELECT * FROM (`+strings.Join(sources, " UNION ALL ")+`) e`+order+limit+`) e
		LEFT JOIN LATERAL (SELECT * FROM `+storedSQL+` p WHERE `+sameMessageSQL+` OFFSET 0) p ON true`+order, w.Args)
}

// where is the filter as a condition on a row e of inbox_event.
func (f Filter) where() *bounded.Where {
	w := bounded.NewWhere()
	w.Equal("e.consumer", f.Consumer)
	w.Among("e.status", f.Statuses)
	w.Equal("e.event_type", f.Type)
	w.Equal("e.source_service", f.Source)
	w.Equal("e.topic", f.Topic)
	w.Equal("e.tenant_id", f.Tenant)
	w.Equal("e.aggregate_id", f.AggregateID)
	w.Equal("e.correlation_id", f.CorrelationID)
	w.Between("e.received_at", f.Since, f.Until)
	if f.ErrorCode != "" {
		w.And(`EXISTS (SELECT FROM ` + storedSQL + ` p WHERE ` + sameMessageSQL + ` AND p.last_error_code = ` + w.Arg(f.ErrorCode) + ` OFFSET 0)`)
	}
	if f.Cause != "" {
		w.And(`EXISTS (SELECT FROM @schema@.inbox_parked p WHERE ` + sameMessageSQL + `
			AND ` + pg.CauseSQL("p.last_error_message") + ` = ` + w.Arg(f.Cause) + ` OFFSET 0)`)
	}
	return w
}

// wants reports whether the filter can match a message that is parked, or else finished.
func (f Filter) wants(parked bool) bool {
	if !parked && f.Cause != "" {
		return false
	}
	return len(f.Statuses) == 0 || slices.ContainsFunc(f.Statuses, func(s string) bool { return slices.Contains(parkedStatuses, s) == parked })
}

// scans reports whether the filter has to go through the finished messages.
func (f Filter) scans() bool {
	return f.wants(false) && len(f.IDs) == 0 && f.CorrelationID == "" && f.ErrorCode == ""
}

// consumers returns those whose messages the filter can match.
func (f Filter) consumers(tx *bounded.Tx) ([]string, error) {
	if f.Consumer != "" {
		return []string{f.Consumer}, nil
	}
	return ConsumerNames(tx)
}

// candidates returns queries that together give, once each, every row of
// inbox_event that the filter can match, with its time in the order as "at".
func candidates(tx *bounded.Tx, f Filter, w *bounded.Where, byParking bool) ([]string, error) {
	const parkedAt = `(SELECT p.parked_at FROM ` + storedSQL + ` p WHERE ` + sameMessageSQL + ` LIMIT 1)`
	at := `e.processed_at, ` + parkedAt
	if byParking {
		at = parkedAt + `, e.processed_at`
	}
	indexed := `SELECT e.*, coalesce(` + at + `) AS at FROM `
	switch {
	case len(f.IDs) > 0:
		return []string{indexed + `@schema@.inbox_event e WHERE e.event_id = ANY(` + w.Arg(f.IDs) + `::text[]) OFFSET 0`}, nil
	case f.CorrelationID != "":
		return []string{indexed + `@schema@.inbox_by_correlation(` + w.Arg(f.CorrelationID) + `::text) e OFFSET 0`}, nil
	}
	var queries []string
	if f.wants(true) {
		// These spare the lookup of a row that cannot match.
		early := w.Another()
		early.Among("p.status", f.Statuses)
		early.Equal("p.consumer", f.Consumer)
		early.Equal("p.aggregate_id", f.AggregateID)
		early.Equal("p.last_error_code", f.ErrorCode)
		queries = append(queries, `SELECT e.*, p.parked_at AS at FROM @schema@.inbox_parked p
			CROSS JOIN LATERAL (SELECT * FROM @schema@.inbox_event e WHERE `+sameMessageSQL+` OFFSET 0) e WHERE `+early.String())
	}
	if !f.wants(false) {
		return queries, nil
	}
	if byParking || f.ErrorCode != "" { // Of the finished ones, only the discarded have either.
		at = "e.processed_at"
		if byParking {
			at = "p.parked_at"
		}
		return append(queries, `SELECT e.*, `+at+` AS at FROM @schema@.inbox_discarded p
			CROSS JOIN LATERAL (SELECT * FROM @schema@.inbox_event e WHERE `+sameMessageSQL+` OFFSET 0) e`), nil
	}
	consumers, err := f.consumers(tx)
	for _, consumer := range consumers {
		// A message is finished after it is received, so Since bounds the index too.
		queries = append(queries, `SELECT e.*, e.processed_at AS at FROM @schema@.inbox_event e WHERE e.consumer = `+w.Arg(consumer)+`
			AND e.processed_at >= greatest(`+w.Arg(f.Since)+`::timestamptz, `+w.Arg(f.Horizon)+`::timestamptz)`)
	}
	return queries, err
}

// ReadStored returns a parked or discarded message's content, or nil if it is not stored whole.
func ReadStored(tx *bounded.Tx, ref Ref) (*Content, error) {
	found, err := bounded.Structs[Content](tx, `SELECT envelope::text, payload AS body FROM `+storedSQL+` p WHERE `+amongRefsSQL, refArgs(ref))
	if len(found) == 0 {
		return nil, err
	}
	return &found[0], nil
}

// ConflictingBodies returns those of the first ten messages that reused a message's id.
func ConflictingBodies(tx *bounded.Tx, ref Ref) ([][]byte, error) {
	return bounded.Values[[]byte](tx, `SELECT payload FROM @schema@.inbox_conflict p WHERE `+amongRefsSQL+` ORDER BY received_at LIMIT 10`, refArgs(ref))
}
