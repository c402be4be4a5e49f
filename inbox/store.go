package inbox

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/txguard"
	"github.com/postern/postern/internal/pg/txpool"
)

// verdict is what the database says of a message.
type verdict string

const (
	verdictRun       verdict = "run"
	verdictStale     verdict = "stale"
	verdictHeld      verdict = "held"
	verdictDuplicate verdict = "duplicate"
	verdictConflict  verdict = "conflict"
	verdictParked    verdict = "parked"
	verdictForgotten verdict = "forgotten"
	verdictGone      verdict = "gone"
	verdictLineage   verdict = "lineage"
)

var verdictByLetter = map[byte]verdict{'r': verdictRun, 's': verdictStale, 'h': verdictHeld, 'd': verdictDuplicate, 'c': verdictConflict}

// store holds a consumer's statements. The rules themselves are in the functions
// of the inbox migration, so that each step is one round trip.
type store struct {
	schema   pg.Schema
	consumer string
	guarded  bool
	begin    beginner

	admitSQL, admitBatchSQL, parkSQL, resumeSQL, limitIdleSQL string

	guardSQL, skipSQL, beginSQL string

	// firstGuard has the settings that the pool's transactions begin with.
	firstGuard atomic.Pointer[txguard.Guard]
	// risky says that a handler has sent more than plain queries, and hasLineage
	// that the consumer needs inbox_begin.
	risky, hasLineage atomic.Bool
}

func newStore(schema pg.Schema, cfg Config, begin beginner) *store {
	ownIdle := 2 * statementTimeout.Milliseconds()
	idle := min(cfg.Timeout.Milliseconds()+ownIdle, math.MaxInt32)
	settings := fmt.Sprintf("%t, %t, '%d'", cfg.SkipStale, cfg.HoldEarly, idle)
	return &store{
		schema: schema, consumer: cfg.Name, guarded: cfg.guarded(), begin: begin,
		guardSQL: txguard.OpenSQL(schema, guardName), skipSQL: schema.SQL(skipSQL), beginSQL: schema.SQL("@schema@.inbox_begin"),

		limitIdleSQL: schema.SQL(fmt.Sprintf(`SELECT coalesce(@schema@.inbox_limit_idle('%d'), '')`, ownIdle)),
		admitSQL:     schema.SQL(`SELECT @schema@.inbox_admit_at(` + fieldsSQL + `, $18::text, ` + settings + `)`),
		admitBatchSQL: schema.SQL(fmt.Sprintf(`SELECT @schema@.inbox_admit_batch_at($1::text, $2::text::@schema@.inbox_arrival[],
			$3::text::timestamptz[], $4::text::boolean[], '%d')`, idle)),
		resumeSQL: schema.SQL(`SELECT verdict, coalesce(next_id, 0) FROM @schema@.inbox_resume($1::bigint, ` + settings + `)`),
		parkSQL: schema.SQL(fmt.Sprintf(`SELECT @schema@.inbox_park_at(`+arrivalSQL+`, $4::text::jsonb, $5::bytea,
			$6::text, nullif($7::text, '')::interval, $8::integer, nullif($9::text, ''), nullif($10::text, ''), %t)`, cfg.HoldEarly)),
	}
}

// arrivalSQL takes the arguments that arrivalArgs returns.
const arrivalSQL = `$1::text::@schema@.inbox_arrival, nullif($2::text, '')::timestamptz, $3::boolean`

func (s *store) arrivalArgs(t *task) []any {
	return []any{t.arrival.record(s.consumer), t.arrival.dating.text(), t.arrival.dating.fixed}
}

func (s *store) admit(tx *transaction, t *task) (v verdict, err error) {
	err = tx.queryRow(s.admitSQL, append(t.arrival.fields(s.consumer), nil)...).Scan((*string)(&v))
	return v, err
}

// admission is the query that locks a batch's keys and deduplicates it. Its
// result has a letter of verdictByLetter for each message, unless the verdict
// depends on an earlier message of the batch; admit decides those in turn.
//
// Unless alone is set, the query must be given to [store.withLineage].
func (s *store) admission(batch []*task, alone bool) *txpool.Query {
	if len(batch) == 1 {
		var cause string
		if alone {
			cause = batch[0].root().String() + s.consumer
		}
		return &txpool.Query{SQL: s.admitSQL, Args: append(batch[0].arrival.fields(s.consumer), pg.Null(cause)), Result: new(string)}
	}
	records, times, fixed := make([]string, len(batch)), make([]string, len(batch)), make([]string, len(batch))
	seen := make(map[[2]string]bool, len(batch))
	for i, t := range batch {
		a := t.arrival
		if name := [2]string{a.Source, a.ID}; s.guarded || seen[name] {
			a = arrival{Key: a.Key, Aggregate: a.Aggregate}
		} else {
			seen[name] = true
		}
		records[i], times[i], fixed[i] = a.record(s.consumer), cmp.Or(a.dating.text(), "NULL"), strconv.FormatBool(a.dating.fixed)
	}
	args := []any{s.consumer, array(records), "{" + strings.Join(times, ",") + "}", "{" + strings.Join(fixed, ",") + "}"}
	return &txpool.Query{SQL: s.admitBatchSQL, Args: args, Result: new(string)}
}

// admitting returns the first query of a batch's transaction, and a function that
// takes all but the verdicts off its result. A lone message is spared inbox_begin
// until admission says that it needs it.
func (s *store) admitting(batch []*task) (*txpool.Query, func(*transaction) error) {
	batched := len(batch) > 1
	alone := !batched && !s.hasLineage.Load()
	q := s.admission(batch, alone)
	if !alone {
		q = s.withLineage(q, batch)
	}
	if !s.guardsLate() {
		q = s.guarding(q, batched)
	}
	return q, func(tx *transaction) error {
		if q.Second != nil {
			tx.guard = txguard.Opened(guardName, *q.Second)
		} else if batched { // It is closed at the commit, whether or not a handler runs.
			if err := s.guard(tx); err != nil {
				return err
			}
		}
		switch {
		case !alone:
			return s.readLineage(tx, q, batch)
		case verdict(*q.Result) == verdictLineage:
			s.hasLineage.Store(true)
			return errRerun
		}
		batch[0].seed, tx.seeded = s.consumer, true
		return nil
	}
}

func (s *store) park(tx *transaction, t *task, f *parking) (v verdict, err error) {
	sealed, err := t.seal()
	if err != nil {
		return "", err
	}
	args := slices.Concat(s.arrivalArgs(t), []any{sealed, nullable(t.message.Body)}, f.args())
	err = tx.queryRow(s.parkSQL, args...).Scan((*string)(&v))
	return v, err
}

func (s *store) keepConflict(tx *transaction, t *task) error {
	sealed, err := t.seal()
	if err != nil {
		return err
	}
	return tx.exec(s.schema.SQL(`INSERT INTO @schema@.inbox_conflict
			(consumer, source_service, event_id, payload_hash, event_type, tenant_id, aggregate_id, envelope, payload)
		SELECT consumer, source, id, hash, type, tenant, aggregate_id, $2::text::jsonb, $3::bytea
		FROM unnest(ARRAY[$1::text::@schema@.inbox_arrival]) ON CONFLICT DO NOTHING`),
		t.arrival.record(s.consumer), sealed, nullable(t.message.Body))
}

// load reads a parked message, and its name and attempts into t. A missing one
// is sql.ErrNoRows. undated says that a consumer of format 1 parked it.
func (s *store) load(tx *transaction, t *task) (sealed string, body []byte, undated bool, err error) {
	var null bool
	err = tx.queryRow(s.schema.SQL(`SELECT source_service, event_id, p.attempt_count, envelope::text, payload, payload IS NULL, time_fixed IS NULL
		FROM @schema@.inbox_parked p JOIN @schema@.inbox_event USING (event_id, consumer, source_service) WHERE id = $1::bigint`), t.parked).
		Scan(&t.arrival.Source, &t.arrival.ID, &t.attempts, &sealed, &body, &null, &undated)
	if body == nil && !null {
		body = []byte{}
	}
	return sealed, body, undated, err
}

// review checks an undated parked message against the cutoff.
func (s *store) review(tx *transaction, t *task) (v verdict, err error) {
	err = tx.queryRow(s.schema.SQL(`SELECT @schema@.inbox_review($1::bigint, nullif($2::text, '')::timestamptz)`),
		t.parked, newDating(&t.message, &t.event).text()).Scan((*string)(&v))
	return v, err
}

func (s *store) resume(tx *transaction, id int64) (v verdict, next int64, err error) {
	err = tx.queryRow(s.resumeSQL, id).Scan((*string)(&v), &next)
	return v, next, err
}

// repark records a parked message's failure, unless it is parked no longer.
func (s *store) repark(tx *transaction, id int64, f *parking) (v verdict, err error) {
	err = tx.queryRow(s.schema.SQL(`SELECT CASE WHEN @schema@.inbox_set($1::bigint, $2::text, nullif($3::text, '')::interval,
		$4::integer, $5::text, $6::text) THEN 'parked' ELSE 'gone' END`), append([]any{id}, f.args()...)...).Scan((*string)(&v))
	return v, err
}

func (s *store) dropPlaceholder(tx *transaction, id int64) error {
	return tx.exec(s.schema.SQL(`WITH p AS (DELETE FROM @schema@.inbox_parked WHERE id = $1::bigint RETURNING event_id, consumer, source_service)
		DELETE FROM @schema@.inbox_event e USING p
		WHERE (e.event_id, e.consumer, e.source_service) = (p.event_id, p.consumer, p.source_service)`), id)
}

// nullable keeps a nil body apart from an empty one, whatever the driver.
func nullable(body []byte) any {
	if body == nil {
		return nil
	}
	return body
}

func interval(d time.Duration) string { return fmt.Sprintf("%d microseconds", d.Microseconds()) }
