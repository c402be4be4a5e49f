package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"net/http"
	"net/http/httptest"
	"strconv"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/gorm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/gormtx"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/testenv"
)

const (
	commandWorkers = 16
	commandSQL     = `INSERT INTO account AS a VALUES ($1, 1) ON CONFLICT (id) DO UPDATE SET balance = a.balance + 1`
)

// commandRunner runs command i in a transaction, and returns its response.
type commandRunner func(i int, key string) ([]byte, error)

// Each command makes one upsert over 10,000 accounts, from 16 workers on pgx.
// "hand-written" inserts the key, does the work and stores the response in the
// same table, with no savepoint. "postern-http" calls the middleware in process.
// "repeat" sends commands that have already run.
func init() {
	for name, repeat := range map[string]bool{"idempotency": false, "idempotency/repeat": true} {
		register(scenario{name: name, targets: []target{{atLeast: 0.95}, {system: "postern-http", atLeast: 0.95}}, systems: systems{
			postern:        func(r *run) { commandLoad(r, repeat, commandsIn(core.BeginFunc)) },
			posternOwnTx:   func(r *run) { commandLoad(r, repeat, commandsIn(pgx.BeginFunc)) },
			"postern-http": func(r *run) { commandLoad(r, repeat, commandsByHTTP) },
			"hand-written": func(r *run) { commandLoad(r, repeat, commandsByHand) },
		}})
	}
	register(scenario{name: "idempotency/gorm", systems: systems{
		postern:    func(r *run) { commandLoad(r, false, commandsOnGORM) },
		posternSQL: func(r *run) { commandLoad(r, false, commandsOnSQL) },
	}, targets: []target{{atLeast: 0.9, against: posternSQL}}})
}

var commandBody = []byte(`{"account":"A-1","cents":1999,"note":"the same bytes serve as request and response"}`)

func commandLoad(r *run, repeat bool, open func(*run, *pgxpool.Pool) commandRunner) {
	url, n := r.database(), r.size(8000)
	r.exec(url, `CREATE TABLE account (id integer PRIMARY KEY, balance bigint NOT NULL)`)
	do := open(r, r.pool(url, commandWorkers))
	send := func(from, to int) {
		r.parallel(commandWorkers, func(worker int) {
			for i := from + worker; i < to; i += commandWorkers {
				response, err := do(i, strconv.FormatUint(scatter(i), 16))
				r.must(err)
				if !bytes.Equal(response, commandBody) {
					r.Fatalf("command %d answered %q", i, response)
				}
			}
		})
	}
	const warm = 10 * commandWorkers
	send(n, n+warm)
	if repeat {
		send(0, n)
	}
	r.timed(n, func() { send(0, n) })
	if ran := testenv.Value[int](r, url, `SELECT sum(balance)::bigint FROM account`); ran != n+warm {
		r.Fatalf("%d commands had %d effects", n+warm, ran)
	}
}

func commandWork(ctx context.Context, tx pgx.Tx, i int) ([]byte, error) {
	_, err := tx.Exec(ctx, commandSQL, standard.key(i))
	return commandBody, err
}

func commandsIn(begin beginFunc) func(*run, *pgxpool.Pool) commandRunner {
	return func(r *run, pool *pgxpool.Pool) commandRunner { return commandsByStore(r, pool, begin) }
}

func commandsByStore(r *run, pool *pgxpool.Pool, begin beginFunc) commandRunner {
	store := commandStore(r)
	return func(i int, key string) ([]byte, error) {
		var result idempotency.Result
		err := begin(r.ctx, pool, func(tx pgx.Tx) (err error) {
			c := idempotency.Command{Tenant: "acme", Key: key, Type: "Pay", Request: commandBody}
			result, err = store.Do(r.ctx, core.Pgx(tx), c, func(ctx context.Context) ([]byte, error) { return commandWork(ctx, tx, i) })
			return err
		})
		return result.Response, err
	}
}

var commandCaller = idempotency.HTTPConfig{Scope: func(*http.Request) string { return "acme" }}

func commandStore(r *run) *idempotency.Store {
	store, err := idempotency.New(idempotency.Config{})
	r.must(err)
	return store
}

func commandsByHTTP(r *run, pool *pgxpool.Pool) commandRunner {
	once, err := idempotency.Middleware(commandStore(r), idempotency.Pgx(pool), commandCaller)
	r.must(err)
	return commandsThrough(r, once, commandWork)
}

func commandsOnSQL(r *run, pool *pgxpool.Pool) commandRunner {
	db := r.sqlInstead(pool)
	once, err := idempotency.Middleware(commandStore(r), func(ctx context.Context) (*sql.Tx, error) { return db.BeginTx(ctx, nil) }, commandCaller)
	r.must(err)
	return commandsThrough(r, once, func(ctx context.Context, tx *sql.Tx, i int) ([]byte, error) {
		_, err := tx.ExecContext(ctx, commandSQL, standard.key(i))
		return commandBody, err
	})
}

func commandsOnGORM(r *run, pool *pgxpool.Pool) commandRunner {
	begin, err := gormtx.Beginner(r.gorm(r.sqlInstead(pool)))
	r.must(err)
	once, err := idempotency.Middleware(commandStore(r), begin, commandCaller)
	r.must(err)
	upsert := forGORM(commandSQL)
	return commandsThrough(r, once, func(_ context.Context, tx *gorm.DB, i int) ([]byte, error) {
		return commandBody, tx.Exec(upsert, standard.key(i)).Error
	})
}

func commandsThrough[Tx any](r *run, once func(http.Handler) http.Handler, work func(context.Context, Tx, int) ([]byte, error)) commandRunner {
	return func(i int, key string) ([]byte, error) {
		request, err := http.NewRequestWithContext(r.ctx, http.MethodPost, "/pay", bytes.NewReader(commandBody))
		r.must(err)
		request.Header.Set("Idempotency-Key", key)
		w := httptest.NewRecorder()
		once(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			tx, _ := idempotency.TxFrom[Tx](request.Context())
			response, err := work(request.Context(), tx, i)
			r.must(err)
			_, _ = w.Write(response)
		})).ServeHTTP(w, request)
		return w.Body.Bytes(), nil
	}
}

func commandsByHand(r *run, pool *pgxpool.Pool) commandRunner {
	return func(i int, key string) (response []byte, err error) {
		err = pgx.BeginFunc(r.ctx, pool, func(tx pgx.Tx) error {
			hash := sha256.Sum256(commandBody)
			claim, err := tx.Exec(r.ctx, `INSERT INTO postern.idempotency_record (tenant_id, idempotency_key, command_type, request_hash, status, expires_at)
				VALUES ('acme', $1, 'Pay', $2, 'IN_PROGRESS', now() + '7 days') ON CONFLICT DO NOTHING`, key, hash[:])
			if err != nil {
				return err
			}
			if claim.RowsAffected() == 0 {
				return tx.QueryRow(r.ctx, `SELECT response FROM postern.idempotency_record
					WHERE tenant_id = 'acme' AND idempotency_key = $1 AND request_hash = $2`, key, hash[:]).Scan(&response)
			}
			if response, err = commandWork(r.ctx, tx, i); err != nil {
				return err
			}
			_, err = tx.Exec(r.ctx, `UPDATE postern.idempotency_record SET status = 'COMPLETED', response = $2
				WHERE tenant_id = 'acme' AND idempotency_key = $1`, key, response)
			return err
		})
		return response, err
	}
}
