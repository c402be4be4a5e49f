package inboxdb

import (
	"encoding/json"
	"time"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/pause"
	"github.com/postern/postern/internal/pg"
)

// Calls is what is known of an effect's calls for a message. A field that is omitted
// keeps its stored value, so no instance can take back what another has learned.
type Calls struct {
	// Unanswered says that one ended with neither a success nor a refusal, and may have had its effect.
	Unanswered bool `json:"unanswered,omitempty"`
	// Succeeded says that one has, though its result is not recorded. It outranks GivenUp.
	Succeeded bool `json:"succeeded,omitempty"`
	// Lost counts the last claims that ran out, and LostAt is when that of a call was last found to have.
	Lost   int       `json:"lost"`
	LostAt time.Time `json:"lost_at,omitzero"`
	// GivenUp is set once no more are to be made.
	GivenUp *Cause `json:"given_up,omitempty"`
}

// Cause is the failure of the last call.
type Cause struct {
	Refused bool   `json:"refused"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

// NoteCalls adds to what is known of a message that is parked or discarded.
func (c *Consumer) NoteCalls(tx Tx, name Name, calls Calls) error {
	encoded, err := json.Marshal(calls)
	if err != nil {
		return err
	}
	return tx.Exec(c.sql(`UPDATE @schema@.inbox_event SET calls = coalesce(calls, '{}') || $4::text::jsonb
		WHERE `+namedSQL+` AND (processed_at IS NULL OR status = 'DISCARDED')`), c.settings.Name, name.Source, name.ID, string(encoded))
}

// NoteLateSuccess records that a call has succeeded for a message that is no longer parked. It
// reports whether that is news: the message was given up, skipped or discarded.
func (c *Consumer) NoteLateSuccess(tx Tx, name Name, code, message string) (news bool, err error) {
	err = tx.QueryRow(c.sql(`WITH noted AS (
			UPDATE @schema@.inbox_event SET last_error = $5::text,
				history = @schema@.history_add(history, @schema@.history_failure('FAILED', $4::text, $5::text, clock_timestamp())),
				calls = CASE status WHEN 'DISCARDED' THEN coalesce(calls, '{}') || '{"succeeded": true}' END
			WHERE `+namedSQL+` AND status IN ('GIVEN_UP', 'SKIPPED', 'DISCARDED') RETURNING 1)
		SELECT count(*) > 0 FROM noted`), c.settings.Name, name.Source, name.ID, code, message).Scan(&news)
	return news, err
}

// Usage is what an effect's instances are using of its limits, and what operators have paused.
type Usage struct {
	Paused pause.Set
	// Now is the database's time, in Unix seconds.
	Now float64
	// Instances counts those that are running, and Calls the claims of the others.
	Instances int
	Calls     map[lanes.ID]int
	Rates     lanes.Used
}

// Usage waits for this instance's turn at the limits, which lasts as long as tx. Unless the
// effect is limited, it reads only the pauses.
func (c *Consumer) Usage(tx Tx, token int64, limited bool) (u Usage, err error) {
	var pauses, rates string
	if !limited {
		if err = tx.QueryRow(c.sql(`SELECT `+pausesSQL), c.settings.Name).Scan(&pauses); err == nil {
			u.Paused, err = decodePauses(pauses)
		}
		return u, err
	}
	// No key or aggregate has this name.
	if err := tx.Exec(c.sql(`SELECT @schema@.inbox_lock(@schema@.inbox_enter($1::text, NULL, NULL), 'limits')`), c.settings.Name); err != nil {
		return u, err
	}
	claims, err := scanJSON[struct {
		lanes.ID
		Calls int
	}](tx.QueryRow(c.sql(`SELECT (
			SELECT coalesce(json_agg(l), '[]')::text FROM (
				SELECT coalesce(tenant_id, '') AS tenant, count(*) AS calls,
					(SELECT coalesce(topic, '') FROM @schema@.inbox_event e WHERE `+sameMessageSQL+`) AS name
				FROM @schema@.inbox_parked p
				WHERE consumer = present AND claim IS NOT NULL AND (claim <> $2::bigint AND next_attempt_at > clock_timestamp()) IS TRUE GROUP BY 1, 3) l),
			extract(epoch FROM clock_timestamp())::float8,
			(SELECT count(*) FROM @schema@.inbox_instance WHERE `+runningSQL+` AND @schema@.inbox_present_name(name) = present),
			coalesce((SELECT rates_used FROM @schema@.inbox_consumer WHERE consumer = present), '{}'), `+pausesSQL+`
		FROM `+presentName+` c (present)`), c.settings.Name, token), &u.Now, &u.Instances, &rates, &pauses)
	if err == nil {
		u.Paused, err = decodePauses(pauses)
	}
	if err != nil {
		return u, err
	}
	u.Calls = make(map[lanes.ID]int, len(claims))
	for _, l := range claims {
		u.Calls[l.ID] = l.Calls
	}
	return u, json.Unmarshal([]byte(rates), &u.Rates)
}

// UseRates stores the [Usage.Rates] of the next turn.
func (c *Consumer) UseRates(tx Tx, used lanes.Used) error {
	encoded, err := json.Marshal(used)
	if err != nil {
		return err
	}
	return tx.Exec(c.sql(`UPDATE @schema@.inbox_consumer SET rates_used = $2::text WHERE consumer = `+presentName), c.settings.Name, string(encoded))
}

// Claim takes parked messages for an instance. Each is [Gone], or else claimed: [Run], [Stale] or [Lost].
// It also returns their seeds.
func (c *Consumer) Claim(tx Tx, ids []int64, names []Name, token int64, lease time.Duration) (_ []Verdict, seeds []string, err error) {
	var letters, begun string
	sources, eventIDs := nameArrays(names)
	err = tx.QueryRow(c.sql(`SELECT @schema@.inbox_claim($1::text, $2::text::bigint[], $3::bigint, $4::text::interval, @skip_stale@, @hold_early@),
			@schema@.inbox_begin($1::text, $5::text, $6::text, NULL)`),
		c.settings.Name, idArray(ids), token, interval(lease), sources, eventIDs).Scan(&letters, &begun)
	if err == nil {
		seeds, err = c.allSeeds(begun, len(names))
	}
	return verdictsOf(letters), seeds, err
}

// NotDue returns those of some parked messages that are claimed, put off or gone.
func (c *Consumer) NotDue(tx Tx, ids []int64) ([]int64, error) {
	return scanJSON[int64](tx.QueryRow(c.sql(`SELECT coalesce(json_agg(m.id), '[]')::text FROM unnest($1::text::bigint[]) m (id)
		WHERE (SELECT next_attempt_at <= clock_timestamp() FROM @schema@.inbox_parked WHERE id = m.id) IS NOT TRUE`), idArray(ids)))
}

// Renew gives an instance's claims a new lease. It passes over those that are being finished.
func (c *Consumer) Renew(tx Tx, ids []int64, token int64, lease time.Duration) error {
	return tx.Exec(c.sql(`UPDATE @schema@.inbox_parked SET next_attempt_at = clock_timestamp() + $3::text::interval WHERE id = ANY (ARRAY(
		SELECT p.id FROM unnest($1::text::bigint[]) m (id), LATERAL (
			SELECT id FROM @schema@.inbox_parked WHERE id = m.id AND (claim = $2::bigint) IS TRUE FOR UPDATE SKIP LOCKED) p))`),
		idArray(ids), token, interval(lease))
}

// Release ends a claim, and leaves its message in a state. It reports whether the claim was still the instance's.
func (c *Consumer) Release(tx Tx, id, token int64, p Parking) (found bool, err error) {
	if err = c.lockKey(tx, id); err == nil {
		err = tx.QueryRow(c.sql(`WITH released AS (
				UPDATE @schema@.inbox_parked SET claim = NULL WHERE id = $1::bigint AND (claim = $2::bigint) IS TRUE RETURNING 1)
			SELECT count(*) > 0 FROM released`), id, token).Scan(&found)
	}
	if !found {
		return false, err
	}
	return c.set(tx, id, p)
}

// Conclusion finishes claimed messages. Run its Query first in the transaction.
type Conclusion struct {
	Query   pg.Query
	letters string
}

// Conclusion prepares to give each message a status: PROCESSED, GIVEN_UP, SKIPPED or STALE. For
// more than one, it opens [BatchGuard].
func (c *Consumer) Conclusion(ids []int64, statuses []string, token int64) *Conclusion {
	k := &Conclusion{}
	k.Query = pg.Query{
		SQL:  c.sql(`SELECT @schema@.inbox_conclude($1::text, $2::text::bigint[], $3::text::text[], $4::bigint, @handler_idle@)`),
		Args: []any{c.settings.Name, idArray(ids), plainArray(statuses), token}, Dest: []any{&k.letters},
	}
	return k
}

// Finishes reports whether message i is this transaction's to finish.
func (k *Conclusion) Finishes(i int) bool { return verdictByInitial[k.letters[i]] == Run }
