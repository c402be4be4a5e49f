package txpipe

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// maxDescribed is the default size of pgx's own caches.
const maxDescribed = 512

// known is what is kept with a connection.
type known struct {
	mode pgx.QueryExecMode
	// hidesBatches says that its tracer would miss a statement that is sent in a batch.
	hidesBatches bool
	described    map[string]*pgconn.StatementDescription
}

func knownOf(conn *pgx.Conn) *known {
	const key = "postern/txpipe"
	data := conn.PgConn().CustomData()
	k, ok := data[key].(*known)
	if !ok {
		config := conn.Config()
		_, tracesBatches := config.Tracer.(pgx.BatchTracer)
		k = &known{config.DefaultQueryExecMode, config.Tracer != nil && !tracesBatches, map[string]*pgconn.StatementDescription{}}
		data[key] = k
	}
	return k
}

// carry sends the application's queries together with what waits, and returns their
// results. Where that could change what they do or how they fail, it sends only what
// waits, and returns nil.
func (tx *Tx) carry(ctx context.Context, queries ...*pgx.QueuedQuery) (pgx.BatchResults, error) {
	risky := tx.beforeRisk != nil && slices.ContainsFunc(queries, func(q *pgx.QueuedQuery) bool { return !Plain(q.SQL) })
	if err := tx.admit(ctx, risky); err != nil || !tx.waits() || len(queries) == 0 {
		return nil, err
	}
	// Of a batch, pgx treats only the first query otherwise than it would behind ours. But
	// it prepares all of them first, and once BEGIN has run there is no second try.
	checked := queries
	if tx.begin != "" {
		checked = queries[:1]
	}
	for _, q := range checked {
		if fits, err := tx.fits(ctx, q.SQL, q.Arguments); err != nil {
			return nil, err
		} else if !fits {
			return nil, tx.Flush(ctx)
		}
	}
	if results, err := tx.send(ctx, false, queries); err == nil {
		return results, nil
	}
	return nil, tx.Flush(ctx)
}

// fits reports whether a query would behave in a batch as it does alone.
func (p *pipe) fits(ctx context.Context, sql string, args []any) (bool, error) {
	sql, args, ok := rewrite(ctx, sql, args)
	switch {
	case !ok || !Plain(sql) || len(args) == 0 && strings.Contains(sql, "$"):
		return false, nil
	case p.known.mode == pgx.QueryExecModeSimpleProtocol:
		return p.begin != "", nil // A syntax error would be blamed on the batch's first statement.
	case p.known.mode == pgx.QueryExecModeExec, p.begin != "" && len(args) == 0:
		return true, nil
	}
	// An argument that pgx cannot encode fails a lone query, but in the midst of a
	// batch it closes the connection. So they are tried first.
	described := p.known.described[sql]
	if described == nil {
		var err error
		if described, err = p.describe(ctx, sql); described == nil || !p.waits() {
			return false, err
		}
	}
	if new(pgx.ExtendedQueryBuilder).Build(p.conn.TypeMap(), described, args) != nil {
		delete(p.known.described, sql) // Its types may have changed.
		return false, nil              //nolint:nilerr // The query reports it when it is sent alone.
	}
	return true, nil
}

// describe learns the types of a query's parameters, which pgx keeps to itself. Before
// BEGIN a failure does no harm, and gives nil. After it, that is the query's own failure.
func (p *pipe) describe(ctx context.Context, sql string) (*pgconn.StatementDescription, error) {
	if p.begin == "" {
		if err := p.Flush(ctx); err != nil {
			return nil, err
		}
	}
	described, err := p.conn.Prepare(ctx, "", sql)
	switch {
	case err == nil:
		if len(p.known.described) == maxDescribed {
			clear(p.known.described)
		}
		described.Fields = nil
		p.known.described[sql] = described
		return described, nil
	case p.begin == "":
		return nil, err
	case p.conn.IsClosed():
		p.err = err
	}
	return nil, p.err
}

// rewrite applies named arguments. It reports false for pgx's other options, which a
// batch does not take or which may have effects.
func rewrite(ctx context.Context, sql string, args []any) (_ string, _ []any, ok bool) {
	if len(args) == 0 {
		return sql, args, true
	}
	switch option := args[0].(type) {
	case pgx.NamedArgs, pgx.StrictNamedArgs:
		sql, named, err := option.(pgx.QueryRewriter).RewriteQuery(ctx, nil, sql, nil)
		return sql, named, err == nil && len(args) == 1
	case pgx.QueryRewriter, pgx.QueryExecMode, pgx.QueryResultFormats, pgx.QueryResultFormatsByOID:
		return "", nil, false
	}
	return sql, args, true
}
