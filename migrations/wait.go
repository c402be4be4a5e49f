package migrations

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/wake"
)

const (
	// giveUpAfter bounds the tries at a table that stays in use.
	giveUpAfter = 5 * time.Minute
	remindEvery = 10 * time.Second
	// secondConnectionTries tells a pool of one from a pool that is busy.
	secondConnectionTries = 3
)

// The pause between tries grows, since each holds writers up.
var backoff = failure.Backoff{First: 250 * time.Millisecond, Longest: 5 * time.Second}

var (
	errBuilding      = errors.New("another process is building the index")
	errOneConnection = errors.New("a second connection does not answer")
)

// oldestSQL names the oldest other transaction of this database that has used one
// of Postern's tables or, with $2, that holds a snapshot. Prepared ones come first.
// A role sees when only its own sessions began.
const oldestSQL = `SELECT coalesce((
	SELECT coalesce('the transaction of process ' || l.pid, 'a prepared transaction')
	       || coalesce(', open for ' || date_trunc('second', clock_timestamp() - a.xact_start), '')
	FROM pg_locks l LEFT JOIN pg_stat_activity a ON a.pid = l.pid LEFT JOIN pg_class c ON c.oid = l.relation
	WHERE l.granted AND l.pid IS DISTINCT FROM pg_backend_pid()
	  AND NOT EXISTS (SELECT FROM pg_locks m WHERE m.pid = l.pid AND m.mode = 'ShareUpdateExclusiveLock')
	  AND (c.relnamespace = to_regnamespace(quote_ident($1::text)) AND c.relname <> 'schema_version'
	       AND l.database = (SELECT oid FROM pg_database WHERE datname = current_database())
	       OR $2::boolean AND a.datname = current_database() AND a.backend_xmin IS NOT NULL)
	ORDER BY l.pid IS NOT NULL, a.xact_start, age(a.backend_xid) DESC NULLS LAST LIMIT 1), 'none')`

// persist applies a step until it no longer fails for want of a lock.
func (m migrator) persist(ctx context.Context, conn *pgx.Conn, s step, apply func(context.Context, *pgx.Conn, step) (bool, error)) (bool, error) {
	deadline, reminder := time.Now().Add(giveUpAfter), time.Now().Add(remindEvery)
	for yields, unanswered := 0, 0; ; {
		ran, err := apply(ctx, conn, s)
		switch state := pg.SQLState(err); {
		case errors.Is(err, errBuilding):
			if time.Now().After(reminder) {
				slog.InfoContext(ctx, "postern: migration waits for another process's index build", "script", s.Name)
				reminder = time.Now().Add(remindEvery)
			}
		case errors.Is(err, errOneConnection):
			if unanswered++; unanswered == secondConnectionTries {
				return false, err
			}
		case state == "55P03" || state == "40P01":
			var oldest string
			if err := conn.QueryRow(ctx, oldestSQL, m.schema, false).Scan(&oldest); err != nil {
				return false, err
			}
			if err = fmt.Errorf("a table stays in use, longest by %s: %w", oldest, err); time.Now().After(deadline) {
				return false, fmt.Errorf("%w; end that transaction and migrate again", err)
			}
			slog.WarnContext(ctx, "postern: migration let writers pass; trying again", "script", s.Name, "reason", err.Error())
			yields++
		default:
			return ran, err
		}
		if !wake.Sleep(ctx, backoff.After(yields)) {
			return false, fmt.Errorf("%w: %w", ctx.Err(), err)
		}
	}
}

// watchBuild reports on a slow index build until stop is called.
func (m migrator) watchBuild(ctx context.Context, script string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for wake.Sleep(ctx, remindEvery) {
			oldest := "unknown"
			// The build goes on whether or not this can be told.
			_ = m.connected(ctx, func(conn *pgx.Conn) error { return conn.QueryRow(ctx, oldestSQL, m.schema, true).Scan(&oldest) })
			slog.InfoContext(ctx, "postern: migration is building an index, which waits for older transactions", "script", script, "oldest", oldest)
		}
	})
	return func() {
		cancel()
		watching.Wait()
	}
}
