package workflow

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/pg"
)

const statementTimeout = 10 * time.Second

// store is the worker's side of the table workflow_record.
type store struct {
	pool   *pg.Pool
	schema pg.Schema
	// statements holds each statement with the schema's name in it.
	statements sync.Map
}

// do treats every failure as an outage, since none is one command's fault.
func (s *store) do(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	if err := s.pool.Do(ctx, statementTimeout, fn); err != nil {
		return &core.Failure{Kind: core.KindUnavailable, Code: "database", Err: fmt.Errorf("workflow_record: %w", s.schema.Explain(err))}
	}
	return nil
}

func query[T any](ctx context.Context, s *store, scan pgx.RowToFunc[T], sql string, args ...any) (values []T, err error) {
	statement, ok := s.statements.Load(sql)
	if !ok {
		statement, _ = s.statements.LoadOrStore(sql, s.schema.SQL(sql))
	}
	err = s.do(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		rows, _ := conn.Query(ctx, statement.(string), args...) // CollectRows reports the error.
		values, err = pgx.CollectRows(rows, scan)
		return err
	})
	return values, err
}

// queryOne returns the value of a statement's only row, or the zero value if it has none.
func queryOne[T any](ctx context.Context, s *store, sql string, args ...any) (value T, err error) {
	values, err := query(ctx, s, pgx.RowTo[T], sql, args...)
	if len(values) > 0 {
		value = values[0]
	}
	return value, err
}

// progress is what has happened to a command so far. A replacement has the
// progress of the discarded command that it replaces.
type progress struct {
	completed bool
	// replacedBy is the id of the command that has taken this one's place.
	replacedBy string
	// firstID is the id by which the engine knows the command.
	firstID string
	// remembered is the instance of an earlier submission whose record is gone.
	remembered string
	attempts   int
	// unmarked means that format 1 may have made a call.
	unmarked bool
	// failedOver means that a former server may have left one running.
	failedOver bool
	// running is how much longer the last call may be running.
	running time.Duration
	waited  time.Duration
	// behind is the id of an earlier command that must go first.
	behind string
}

// Facts about the record c. A restart may be a failover or a restore, which can
// lose the record of a call.
const (
	restartedSQL = `c.server_started_at <> pg_postmaster_start_time()`
	unmarkedSQL  = `(c.unmarked OR c.attempt_count > c.marked_attempt OR ` + restartedSQL + `)`
	// The writer misses this when the record is deleted as it submits.
	rememberedSQL = `(SELECT d.process_instance_id FROM @schema@.workflow_done d
		WHERE d.hash = @schema@.command_hash(c.command_type, c.tenant_id, c.business_key, c.dedup_key))`
	// Format 1 allowed a call only seconds, so the grace, $2, is added to its deadline.
	deadlineSQL = `(c.call_deadline + CASE WHEN c.attempt_count > c.marked_attempt THEN $2::interval ELSE interval '0' END)`
)

// The relay keeps a business key's commands in order, but lets them pass one that
// is put off. That is right only if it is a message that nothing was waiting for.
const progressSQL = `SELECT c.completed_at IS NOT NULL, coalesce(c.replaced_by, ''), coalesce(c.first_id, c.id),
	coalesce(` + rememberedSQL + `, ''), c.attempt_count, ` + unmarkedSQL + `,
	CASE WHEN ` + restartedSQL + ` THEN (c.timeline <> @schema@.server_timeline()) IS TRUE ELSE false END,
	coalesce(ceil(extract(epoch FROM ` + deadlineSQL + ` - clock_timestamp()) * 1000), 0)::bigint,
	(extract(epoch FROM c.waited) * 1000)::bigint,
	coalesce((
		SELECT e.id FROM @schema@.workflow_record e
		WHERE c.command_type = 'CORRELATE_MESSAGE' AND e.business_key = c.business_key AND e.created_at < c.created_at
			AND e.completed_at IS NULL AND e.tenant_id IS NOT DISTINCT FROM c.tenant_id AND e.route = c.route
			AND e.waited = interval '0' AND e.replaced_by IS NULL
			AND (SELECT status NOT IN ('DISCARDED', 'MISROUTED')
					AND (status <> 'DEAD' OR command_type = 'START_PROCESS' AND last_error_code IS DISTINCT FROM 'already_applied')
				FROM @schema@.workflow_command WHERE id = e.id)
		LIMIT 1), '')
FROM @schema@.workflow_record c WHERE c.id = $1::text`

func (s *store) progress(ctx context.Context, id string, grace time.Duration) (progress, error) {
	rows, err := query(ctx, s, func(row pgx.CollectableRow) (p progress, err error) {
		var running, waited int64
		err = row.Scan(&p.completed, &p.replacedBy, &p.firstID, &p.remembered, &p.attempts, &p.unmarked, &p.failedOver,
			&running, &waited, &p.behind)
		p.running, p.waited = time.Duration(running)*time.Millisecond, time.Duration(waited)*time.Millisecond
		return p, err
	}, progressSQL, id, grace)
	switch {
	case err != nil:
		return progress{}, err
	case len(rows) == 0:
		return progress{}, errNotCommand
	}
	return rows[0], nil
}

const presumeSQL = `UPDATE @schema@.workflow_record
SET call_deadline = greatest(call_deadline, clock_timestamp() + $2::interval), timeline = @schema@.server_timeline()
WHERE id = $1::text RETURNING true`

// presume records that a former server's call may run for the given time.
func (s *store) presume(ctx context.Context, id string, longest time.Duration) error {
	_, err := queryOne[bool](ctx, s, presumeSQL, id, longest)
	return err
}

const claimSQL = `UPDATE @schema@.workflow_record c
SET attempt_count = attempt_count + 1, marked_attempt = attempt_count + 1, unmarked = ` + unmarkedSQL + `,
	call_deadline = clock_timestamp() + $3::interval,
	recheck_until = CASE WHEN call_deadline IS NOT NULL THEN clock_timestamp() + $4::interval ELSE recheck_until END
WHERE id = $1::text AND completed_at IS NULL AND replaced_by IS NULL AND attempt_count = $2::integer
	AND ` + rememberedSQL + ` IS NULL
RETURNING true`

// claim records a call that may run for the given time. It returns false if the
// command is settled, or has had more than so many attempts.
func (s *store) claim(ctx context.Context, id string, attempts int, longest time.Duration) (bool, error) {
	return queryOne[bool](ctx, s, claimSQL, id, attempts, longest, recheckPeriod)
}

// otherCaller returns the replaced command that made a replacement's last call,
// or "" if there is none or it had the same payload.
func (s *store) otherCaller(ctx context.Context, id string, payload []byte) (other string, err error) {
	err = s.do(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		other, err = outboxdb.OtherCaller(ctx, conn, s.schema, id, payload)
		return err
	})
	return other, err
}

const endSQL = `UPDATE @schema@.workflow_record SET call_deadline = NULL, waited = $3::interval
WHERE id = $1::text AND attempt_count = $2::integer RETURNING true`

// end records that a call is over.
func (s *store) end(ctx context.Context, id string, attempt int, waited time.Duration) error {
	_, err := queryOne[bool](ctx, s, endSQL, id, attempt, waited)
	return err
}

const completeSQL = `UPDATE @schema@.workflow_record
SET completed_at = coalesce(completed_at, clock_timestamp()), call_deadline = NULL,
	process_instance_id = coalesce(process_instance_id, ($2::text[])[1]),
	duplicate_instance_ids = (SELECT array_agg(DISTINCT i) FROM unnest(duplicate_instance_ids || $2::text[]) i
		WHERE i <> coalesce(process_instance_id, ($2::text[])[1]))
WHERE id = $1::text AND NOT array_append(duplicate_instance_ids, process_instance_id) @> $2::text[]
RETURNING duplicate_instance_ids`

// complete records the instances on which a command took effect. If any is new,
// it returns all but the first that was ever recorded.
func (s *store) complete(ctx context.Context, id string, instances []string) (duplicates []string, err error) {
	return queryOne[[]string](ctx, s, completeSQL, id, instances)
}

// doubt is a command whose unanswered call may yet turn out to have taken effect.
type doubt struct {
	Command
	id string
	// last means that one more look ends the watch.
	last bool
}

const (
	doubtSQL = `SELECT c.id, coalesce(c.first_id, c.id), c.command_type, coalesce(c.tenant_id, ''), c.name, c.business_key,
	c.unmarked OR c.attempt_count > c.marked_attempt, `
	doubtsSQL = `(` + doubtSQL + `recheck_until < now()
FROM @schema@.workflow_record c WHERE recheck_until IS NOT NULL AND route = $1::text ORDER BY recheck_until LIMIT 100)
UNION ALL (` + doubtSQL + deadlineSQL + ` < now()
FROM @schema@.workflow_record c
WHERE completed_at IS NULL AND call_deadline IS NOT NULL AND recheck_until IS NULL AND route = $1::text AND replaced_by IS NULL
	AND (SELECT status FROM @schema@.workflow_command WHERE id = c.id) = 'DISCARDED'
ORDER BY created_at LIMIT 100)`
)

func (s *store) doubts(ctx context.Context, route string, grace time.Duration) ([]doubt, error) {
	return query(ctx, s, func(row pgx.CollectableRow) (d doubt, err error) {
		err = row.Scan(&d.id, &d.ID, &d.Type, &d.Tenant, &d.Name, &d.BusinessKey, &d.Unmarked, &d.last)
		return d, err
	}, doubtsSQL, route, grace)
}

// A repeated command loses its watch, and a discarded one its deadline.
const dropDoubtSQL = `UPDATE @schema@.workflow_record
SET recheck_until = NULL, call_deadline = CASE WHEN recheck_until IS NOT NULL THEN call_deadline END
WHERE id = $1::text AND coalesce(recheck_until, call_deadline) < now() RETURNING true`

func (s *store) dropDoubt(ctx context.Context, id string) error {
	_, err := queryOne[bool](ctx, s, dropDoubtSQL, id)
	return err
}
