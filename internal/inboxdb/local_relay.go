package inboxdb

import (
	"cmp"
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/pg"
)

const relayTimeout = 10 * time.Second

// Sender runs a relay's statements on the inbox of one consumer.
type Sender struct {
	pool *pg.Pool
	c    *Consumer
}

// NewSender does not touch the database. The name may be a former one.
func NewSender(pool *pg.Pool, schema pg.Schema, consumer string) *Sender {
	return &Sender{pool, NewConsumer(Settings{Schema: schema, Name: consumer})}
}

// Recipient is a consumer as a relay finds it.
type Recipient struct {
	Address
	Reading
	// Known says that it has ever run and stored its Reading, and Running that it has run of late.
	Known, Running bool
	// Instances counts those that are running.
	Instances int
}

// Find looks the consumer up.
func (s *Sender) Find(ctx context.Context) (r Recipient, err error) {
	r.Schema = string(s.c.settings.Schema)
	err = s.transact(ctx, "", func(b *pgx.Batch) {
		b.Queue(s.c.sql(`SELECT `+addressSQL+`, reading IS NOT NULL, (`+runningSQL+`) IS TRUE, coalesce(reading, '{}'),
				(SELECT count(*) FROM @schema@.inbox_instance WHERE `+runningSQL+` AND @schema@.inbox_present_name(name) = c.consumer)
			FROM (SELECT) one LEFT JOIN @schema@.inbox_consumer c ON c.consumer = `+presentName), s.c.settings.Name).
			QueryRow(func(row pgx.Row) error {
				return row.Scan(&r.Database, &r.Consumer, &r.Known, &r.Running, &r.Reading, &r.Instances)
			})
	})
	return r, err
}

// Store parks messages as HELD, in order, and deals with those that are known as the consumer
// would. It fails with a lock timeout if one is [Sender.InHand] for a second.
func (s *Sender) Store(ctx context.Context, to *Recipient, batch []*Arrival, contents []Content) error {
	return s.transact(ctx, to.Encoding, func(b *pgx.Batch) {
		b.Queue(s.c.sql(`SELECT @schema@.inbox_store_local(`+holdParametersSQL+`)`), s.c.holdArgs(batch, contents)...)
		// A consumer that heard the bell before the commit would find nothing.
		b.Queue(`COMMIT AND CHAIN`)
		b.Queue(s.c.sql(`SELECT nextval('@schema@.inbox_bell')`))
	})
}

// InHand says of each message whether a transaction that is still open has recorded it.
func (s *Sender) InHand(ctx context.Context, to *Recipient, names []Name) ([]bool, error) {
	var letters string
	sources, ids := nameArrays(names)
	err := s.transact(ctx, to.Encoding, func(b *pgx.Batch) {
		b.Queue(s.c.sql(`SELECT @schema@.inbox_in_hand($1::text, $2::text::text[], $3::text::text[])`), s.c.settings.Name, sources, ids).
			QueryRow(func(row pgx.Row) error { return row.Scan(&letters) })
	})
	held := make([]bool, len(letters))
	for i := range held {
		held[i] = letters[i] == 't'
	}
	return held, err
}

// transact sends a whole transaction at once, so that a frozen relay holds no lock.
func (s *Sender) transact(ctx context.Context, encoding string, queue func(*pgx.Batch)) error {
	var refusal error
	err := s.pool.Do(ctx, relayTimeout, func(ctx context.Context, conn *pgx.Conn) error {
		b := &pgx.Batch{}
		b.Queue(`BEGIN ISOLATION LEVEL READ COMMITTED`)
		if encoding != "" && encoding != conn.PgConn().ParameterStatus("client_encoding") {
			b.Queue(`SELECT set_config('client_encoding', $1::text, true)`, encoding)
		}
		queue(b)
		b.Queue(`COMMIT`)
		err := conn.SendBatch(ctx, b).Close()
		if state := pg.SQLState(err); state != "" && state != "25006" && !conn.IsClosed() {
			// Short of a server that is read-only, that is no reason to drop the relay's connections.
			refusal = err
			_, err = conn.Exec(ctx, `ROLLBACK`)
		}
		// A commit whose wait for the standbys was cancelled reports success.
		return cmp.Or(err, ctx.Err())
	})
	return s.c.settings.Schema.Explain(cmp.Or(refusal, err))
}
