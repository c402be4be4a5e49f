// Package turn runs a scheduled job in one instance at a time.
package turn

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/wake"
)

const (
	// lease is how long a turn outlasts an instance that dies during it.
	lease       = time.Minute
	callTimeout = 10 * time.Second

	// The last test ends a wait that was set under a longer interval.
	takeSQL = `INSERT INTO @schema@.job_turn AS t VALUES ($1::text, $2::bigint, now() + $3::float8 * interval '1 s')
		ON CONFLICT (job) DO UPDATE SET token = excluded.token, due_at = excluded.due_at
		WHERE t.due_at <= now() OR t.due_at > now() + ($3::float8 + $4::float8) * interval '1 s'`
	extendSQL = `UPDATE @schema@.job_turn SET due_at = now() + $3::float8 * interval '1 s' WHERE job = $1::text AND token = $2::bigint`
)

// InTx runs a function in a READ COMMITTED transaction.
type InTx = func(context.Context, func(pg.Tx) error) error

// Job is work that some instance should do regularly.
type Job struct {
	InTx   InTx
	Schema pg.Schema
	// Name is the same in every instance that shares the job.
	Name string
	// Every is the time from the end of one turn to the start of the next.
	Every time.Duration
	// Do is given a context that ends if the turn is lost.
	Do func(context.Context) error
	// Failed is told of each error, except those of a stop.
	Failed func(error)
}

// Name returns a short name for a job on a list of things.
func Name(job string, things []string) string {
	return fmt.Sprintf("%s %x", job, sha256.Sum256(fmt.Appendf(nil, "%q", slices.Sorted(slices.Values(things)))))
}

// Run takes turns until ctx ends.
func (j Job) Run(ctx context.Context) {
	for {
		if err := j.try(ctx); err != nil && ctx.Err() == nil {
			j.Failed(err)
		}
		if !wake.Sleep(ctx, min(j.Every, lease)) {
			return
		}
	}
}

func (j Job) try(ctx context.Context) error {
	token := rand.Int64()
	if taken, err := j.exec(ctx, takeSQL, j.Name, token, lease.Seconds(), j.Every.Seconds()); !taken {
		return err
	}
	held, end := context.WithCancel(ctx)
	var renewals sync.WaitGroup
	renewals.Go(func() {
		defer end()
		for kept := true; kept; kept, _ = j.exec(held, extendSQL, j.Name, token, lease.Seconds()) {
			if !wake.Sleep(held, lease/3) {
				return
			}
		}
	})
	err := j.Do(held)
	end()
	renewals.Wait()
	_, finishErr := j.exec(ctx, extendSQL, j.Name, token, j.Every.Seconds())
	return errors.Join(err, finishErr)
}

// exec reports whether a statement changed the job's row.
func (j Job) exec(ctx context.Context, statement string, args ...any) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var changed int64
	err := j.InTx(ctx, func(tx pg.Tx) error {
		result, err := tx.ExecContext(ctx, j.Schema.SQL(statement), args...)
		if err == nil {
			changed, err = result.RowsAffected()
		}
		return err
	})
	return err == nil && changed == 1, j.Schema.Explain(err)
}
