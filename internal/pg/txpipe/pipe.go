package txpipe

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

// What waits is sent once it comes to this much.
const (
	maxWaiting      = 64
	maxWaitingBytes = 1 << 20
)

var errLeft = errors.New("postern: the transaction was ended on its connection, before all of its statements were sent")

// Statement is a single statement whose result nobody needs. It must raise an error
// for any outcome after which the transaction may not commit. It may be prepared
// before those ahead of it have run.
type Statement struct {
	SQL string
	// Args must not change once they are deferred.
	Args []any
	// CommitSQL, if set, replaces SQL when only deferred statements and COMMIT follow.
	CommitSQL string
	// Size is about how many bytes Args hold.
	Size int
	// Explain, if set, words the server's error.
	Explain func(error) error
	// Done, if set, is called once the statement has succeeded.
	Done func()
}

func (s *Statement) sql(commit bool) string {
	if commit {
		return cmp.Or(s.CommitSQL, s.SQL)
	}
	return s.SQL
}

// pipe is what a transaction shares with its savepoints.
type pipe struct {
	ctx     context.Context
	conn    *pgx.Conn
	known   *known
	release func()

	// begin is the BEGIN statement, until it has run.
	begin string
	// queue keeps goroutines that wrongly share the transaction from losing a statement
	// unnoticed. On pgx's own they would get an error.
	queue   sync.Mutex
	waiting []Statement
	size    int
	// err is that of BEGIN or of a deferred statement.
	err        error
	beforeRisk func(context.Context) error
	// direct says that nothing may wait, and shared that the application has the connection.
	direct, shared   bool
	ownCommit, ended bool
}

// Defers reports whether [Tx.Defer] would put a statement off. It would not, for
// one, where the statement is sure to fail.
func (tx *Tx) Defers(ctx context.Context) bool {
	wire := tx.conn.PgConn()
	return tx.admit(ctx, false) == nil && !tx.direct && ctx.Err() == nil && !wire.IsBusy() && !wire.IsClosed() &&
		(tx.begin != "" || wire.TxStatus() == 'T')
}

// Defer sends s with the next statement, or else at once. It may return the error of
// an earlier one. s does not count as a risk.
func (tx *Tx) Defer(ctx context.Context, s Statement) error {
	if !tx.Defers(ctx) {
		if err := tx.clear(ctx, false); err != nil {
			return err
		}
		_, err := tx.inner.Exec(ctx, s.SQL, s.Args...)
		if err != nil && tx.unsent(err) {
			return err
		}
		return tx.settle(&s, err)
	}
	for !tx.hold(s) {
		if err := tx.clear(ctx, false); err != nil {
			return err
		}
	}
	return nil
}

// hold adds s to what waits, if there is room.
func (p *pipe) hold(s Statement) bool {
	p.queue.Lock()
	defer p.queue.Unlock()
	if len(p.waiting) == maxWaiting || len(p.waiting) > 0 && p.size+s.Size > maxWaitingBytes {
		return false
	}
	p.waiting, p.size = append(p.waiting, s), p.size+s.Size
	return true
}

// Err returns the error of BEGIN or of a deferred statement, if one has failed.
func (p *pipe) Err() error { return p.err }

// Status is the server's 'T' (open), 'E' (aborted) or 'I' (no transaction), with no round
// trip. One whose BEGIN still waits is open.
func (p *pipe) Status() byte {
	switch {
	case p.ended:
		return 'I'
	case p.err != nil:
		return 'E'
	case p.begin != "":
		return 'T'
	}
	return p.conn.PgConn().TxStatus()
}

// ClientEncoding returns the setting that a statement deferred now will run under.
func (p *pipe) ClientEncoding() string { return p.conn.PgConn().ParameterStatus("client_encoding") }

// BeforeRisk has prepare called before the first call that is not sure to be a plain
// query, COMMIT included. If it fails, so does that call, and it is called again before
// the next. nil takes it back.
func (p *pipe) BeforeRisk(prepare func(context.Context) error) { p.beforeRisk = prepare }

// Risk calls now what [Tx.BeforeRisk] was given.
func (p *pipe) Risk(ctx context.Context) error {
	prepare := p.beforeRisk
	if prepare == nil {
		return nil
	}
	p.beforeRisk = nil
	err := prepare(ctx)
	if err != nil {
		p.beforeRisk = prepare
	}
	return err
}

// expose comes before the application gets a way past the pipe.
func (p *pipe) expose(conn bool) error {
	if conn && p.err == nil {
		p.err = p.Risk(p.ctx)
	}
	p.err = p.Flush(p.ctx)
	p.direct, p.shared = true, p.shared || conn
	return p.err
}

func (p *pipe) waits() bool { return p.begin != "" || len(p.waiting) > 0 }

func (p *pipe) end() {
	p.ended, p.waiting, p.beforeRisk = true, nil, nil
	if p.release != nil {
		p.release()
	}
}

// Flush sends what waits. If nothing could be sent, as when ctx has ended, it still waits.
func (p *pipe) Flush(ctx context.Context) error {
	if p.err != nil || p.ended {
		return p.err
	}
	return p.flush(ctx, false)
}

func (p *pipe) flush(ctx context.Context, commit bool) error {
	for p.waits() || commit {
		if len(p.waiting) > 0 || commit {
			var last []*pgx.QueuedQuery
			if commit {
				last = append(last, &pgx.QueuedQuery{SQL: "commit"})
			}
			results, err := p.send(ctx, commit, last)
			if err == nil {
				return results.Close()
			}
			if p.err != nil || p.begin == "" {
				return err
			}
		}
		// On its own, BEGIN tells its errors from those of preparing the rest.
		if _, err := p.conn.Exec(ctx, p.begin); err != nil {
			if !p.unsent(err) {
				p.err = err
			}
			return err
		}
		p.begin = ""
	}
	return nil
}

// send sends what waits and then next, in one round trip, and returns the results of
// next. An error that it does not leave in p.err means that nothing has run.
func (p *pipe) send(ctx context.Context, commit bool, next []*pgx.QueuedQuery) (pgx.BatchResults, error) {
	p.queue.Lock()
	defer p.queue.Unlock()
	b := pgx.Batch{QueuedQueries: make([]*pgx.QueuedQuery, 0, 1+len(p.waiting)+len(next))}
	if p.begin != "" {
		b.Queue(p.begin)
	} else if p.conn.PgConn().TxStatus() == 'I' {
		p.err = errLeft
		return nil, p.err
	}
	for i := range p.waiting {
		b.Queue(p.waiting[i].sql(commit), p.waiting[i].Args...)
	}
	own := b.Len()
	for _, q := range next {
		b.Queue(q.SQL, q.Arguments...) // A copy, since pgx leaves marks that would spoil a second try.
	}

	results := p.conn.SendBatch(ctx, &b)
	if err := p.receive(results, commit); err != nil {
		_ = results.Close()
		return nil, err
	}
	for i, q := range next {
		b.QueuedQueries[own+i].Fn = q.Fn // Any sooner, and the Close above would call it.
	}
	return results, nil
}

// receive reads the results of what waited.
func (p *pipe) receive(results pgx.BatchResults, commit bool) error {
	started := p.begin != ""
	if started {
		if _, err := results.Exec(); err != nil {
			if p.conn.IsClosed() {
				p.err = err
			}
			return err
		}
		p.begin = ""
	}
	for i := range p.waiting {
		_, err := results.Exec()
		if err != nil && !started && p.unsent(err) {
			return err
		}
		started = true
		if early, ok := errors.AsType[pgx.ErrPreprocessingBatch](err); ok {
			if i = slices.IndexFunc(p.waiting, func(s Statement) bool { return s.sql(commit) == early.SQL() }); i < 0 {
				return p.settle(new(Statement), early.Unwrap())
			}
			err = early.Unwrap()
		}
		if err := p.settle(&p.waiting[i], err); err != nil {
			return err
		}
	}
	p.waiting, p.size = nil, 0
	return nil
}

// unsent reports whether a call failed before it had sent anything.
func (p *pipe) unsent(err error) bool { return pg.SQLState(err) == "" && !p.conn.IsClosed() }

// settle takes a deferred statement's outcome. A lost connection is not that
// statement's fault, and may have followed the commit.
func (p *pipe) settle(s *Statement, err error) error {
	switch {
	case err == nil && s.Done != nil:
		s.Done()
	case pg.SQLState(err) != "" && s.Explain != nil:
		err = s.Explain(err)
	}
	p.err = err
	return err
}
