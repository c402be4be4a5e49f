package inboxdb

import (
	"encoding/json"
	"strconv"

	"github.com/postern/postern/internal/pg"
)

// ParkedMessage is a parked message as its retry needs it.
type ParkedMessage struct {
	Name
	Content
	Attempts int
	// Undated says that a consumer of format 1 parked it: see [Consumer.Review].
	Undated bool
	Calls   Calls
}

// Loading reads parked messages. Run its Query, and then call [Loading.Read].
type Loading struct {
	Query pg.Query

	size            int
	list            string
	envelopes, body []byte
}

// Loading prepares to read the parked messages with these ids. It locks nothing.
func (c *Consumer) Loading(ids []int64) *Loading {
	l := &Loading{size: len(ids)}
	l.Query = pg.Query{SQL: c.sql(`SELECT coalesce(json_agg(json_build_object('N', n, 'Source', source_service, 'ID', event_id,
			'Attempts', attempt_count, 'Undated', undated, 'Calls', calls,
			'Envelope', octet_length(envelope), 'Body', octet_length(payload))), '[]')::text,
			string_agg(envelope, ''), string_agg(payload, '')
		FROM unnest($1::text::bigint[]) WITH ORDINALITY m (id, n), LATERAL (
			SELECT source_service, event_id, p.attempt_count, convert_to(envelope::text, pg_client_encoding()) AS envelope, payload, undated, calls
			FROM @schema@.inbox_parked p, LATERAL (
				SELECT time_fixed IS NULL AS undated, calls FROM @schema@.inbox_event e WHERE ` + sameMessageSQL + ` OFFSET 0) e
			WHERE id = m.id OFFSET 0) p`),
		Args: []any{idArray(ids)}, Dest: []any{&l.list, &l.envelopes, &l.body}}
	return l
}

// Read returns the messages in the order of their ids, with nil for each that is parked no longer.
func (l *Loading) Read() ([]*ParkedMessage, error) {
	var rows []struct {
		Name
		N, Attempts, Envelope int
		Body                  *int
		Undated               bool
		Calls                 Calls
	}
	if err := json.Unmarshal([]byte(l.list), &rows); err != nil {
		return nil, err
	}
	messages := make([]*ParkedMessage, l.size)
	for _, row := range rows {
		m := &ParkedMessage{Name: row.Name, Attempts: row.Attempts, Undated: row.Undated, Calls: row.Calls}
		m.Envelope, l.envelopes = string(l.envelopes[:row.Envelope]), l.envelopes[row.Envelope:]
		if row.Body != nil {
			// A copy, so that one that a handler keeps does not keep the others.
			m.Body, l.body = append([]byte{}, l.body[:*row.Body]...), l.body[*row.Body:]
		}
		messages[row.N-1] = m
	}
	return messages, nil
}

func idArray(ids []int64) string {
	elements := make([]string, len(ids))
	for i, id := range ids {
		elements[i] = strconv.FormatInt(id, 10)
	}
	return plainArray(elements)
}

// Review checks an undated parked message against the cutoff. It may be resumed only after [Run].
func (c *Consumer) Review(tx Tx, id int64, d Dating) (Verdict, error) {
	return scanVerdict(tx.QueryRow(c.sql(`SELECT @schema@.inbox_review($1::bigint, nullif($2::text, '')::timestamptz)`), id, timestamp(d.at)))
}

// Resume is the admission of a parked message. Any verdict but [Run] and [Stale] means
// that it is not this transaction's to handle. next has up to follow messages of its key
// that are then due, in order.
func (c *Consumer) Resume(tx Tx, id int64, follow int) (v Verdict, next []DueMessage, err error) {
	next, err = scanJSON[DueMessage](tx.QueryRow(c.sql(`SELECT CASE WHEN next_id IS NULL OR $2::integer = 0 THEN '[]' ELSE (
			SELECT `+dueListSQL+` FROM @schema@.inbox_runs(ARRAY[next_id], $2::integer, $2::integer) m) END, verdict
		FROM @schema@.inbox_resume($1::bigint, @skip_stale@, @hold_early@, @handler_idle@)`), id, follow), (*string)(&v))
	return v, next, err
}

// ResumeBatch is the admission of several parked messages, and opens [BatchGuard]. Pass one
// that is [Undecided] to [Consumer.Resume] in its turn; without asSet, none is [Run]. next is
// as there, for each key that is [Run].
func (c *Consumer) ResumeBatch(tx Tx, ids []int64, asSet bool, follow int) (verdicts []Verdict, next []DueMessage, err error) {
	var letters string
	next, err = scanJSON[DueMessage](tx.QueryRow(c.sql(`SELECT (
			SELECT `+dueListSQL+` FROM @schema@.inbox_runs(next_ids, $4::integer, $4::integer * cardinality(next_ids)) m), verdicts
		FROM @schema@.inbox_resume_batch($1::text, $2::text::bigint[], $3::boolean, @handler_idle@)`),
		c.settings.Name, idArray(ids), asSet, follow), &letters)
	return verdictsOf(letters), next, err
}

// Seeds is [Consumer.Seed] for a batch.
func (c *Consumer) Seeds(tx Tx, names []Name) ([]string, error) { return c.seeds(tx, names, "") }
