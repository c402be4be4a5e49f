package watermill

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/postern/postern/internal/wake"
)

const takeOverPoll = 100 * time.Millisecond

// Forwarder names the tables of a Watermill forwarder that reads from
// watermill-sql/v3 on PostgreSQL. The zero value has Watermill's defaults.
type Forwarder struct {
	// Topic is the forwarder's ForwarderTopic. The default is "forwarder_topic".
	Topic string
	// ConsumerGroup is that of the forwarder's subscriber.
	ConsumerGroup string
	// MessagesTable and OffsetsTable are what GenerateMessagesTableName and
	// GenerateMessagesOffsetsTableName return, if those were set.
	MessagesTable, OffsetsTable string
}

// TakeOver moves the messages that a forwarder has not sent into the outbox, in
// the forwarder's order and with their UUIDs, and returns how many it moved. db
// must reach the database that holds both.
//
// Each step enqueues and advances the forwarder's offset in one transaction, so
// TakeOver may be interrupted, repeated, or run beside the forwarder. It returns
// once no message waits and no open transaction has written one. Like the
// forwarder, it waits for older write transactions to end.
//
// At a message that cannot be enqueued it stops, with an error that names the
// row. That message and the later ones stay where they are.
func (o *Outbox) TakeOver(ctx context.Context, db *sql.DB, from Forwarder) (moved int, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("postern: take over from the forwarder: %w", err)
		}
	}()
	t, err := openForwarder(ctx, db, from)
	if err != nil {
		return 0, err
	}
	for {
		n, err := t.step(ctx, o)
		if moved += n; err != nil {
			return moved, err
		}
		if n > 0 {
			continue
		}
		if waiting, err := t.waiting(ctx); err != nil || !waiting {
			return moved, err
		}
		if !wake.Sleep(ctx, takeOverPoll) {
			return moved, fmt.Errorf("messages still wait behind an open transaction: %w", ctx.Err())
		}
	}
}

// forwarderTables holds the tables' names as PostgreSQL quotes them.
type forwarderTables struct {
	db                       *sql.DB
	messages, offsets, group string
}

func openForwarder(ctx context.Context, db *sql.DB, f Forwarder) (forwarderTables, error) {
	t := forwarderTables{db: db, group: f.ConsumerGroup}
	topic := cmp.Or(f.Topic, "forwarder_topic")
	err := db.QueryRowContext(ctx, `SELECT $1::text::regclass::text, $2::text::regclass::text`,
		cmp.Or(f.MessagesTable, pgx.Identifier{"watermill_" + topic}.Sanitize()),
		cmp.Or(f.OffsetsTable, pgx.Identifier{"watermill_offsets_" + topic}.Sanitize()),
	).Scan(&t.messages, &t.offsets)
	if err != nil {
		return t, err
	}

	// A mistyped group would start from zero, and send all of history again.
	var list []byte
	var groups []string
	if err := db.QueryRowContext(ctx, `SELECT coalesce(json_agg(consumer_group), '[]') FROM `+t.offsets).Scan(&list); err != nil {
		return t, err
	}
	if err := json.Unmarshal(list, &groups); err != nil {
		return t, err
	}
	if len(groups) > 0 && !slices.Contains(groups, t.group) {
		return t, fmt.Errorf("ConsumerGroup is %q, but %s has only %q", t.group, t.offsets, groups)
	}
	//nolint:gosec // PostgreSQL has quoted the name.
	_, err = db.ExecContext(ctx, `INSERT INTO `+t.offsets+` (consumer_group, offset_acked, last_processed_transaction_id)
		VALUES ($1, 0, '0') ON CONFLICT DO NOTHING`, t.group)
	return t, err
}

// forwarderRow is a row of the messages table. Offsets are not in commit order,
// so only the pair is a position.
type forwarderRow struct {
	transaction string
	offset      int64
	envelope    []byte
}

// step moves a batch, or as much of it as precedes a bad message.
func (t forwarderTables) step(ctx context.Context, o *Outbox) (int, error) {
	tx, err := t.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return 0, err
	}
	defer tx.Rollback()
	rows, err := t.next(ctx, tx)
	if err != nil {
		return 0, err
	}
	var refusal error
	for i, row := range rows {
		if err := row.enqueue(ctx, o, tx); err != nil {
			rows, refusal = rows[:i], fmt.Errorf("the row of %s with offset %d: %w", t.messages, row.offset, err)
			break
		}
	}
	if len(rows) == 0 {
		return 0, refusal
	}
	last := rows[len(rows)-1]
	//nolint:gosec // PostgreSQL has quoted the name.
	_, err = tx.ExecContext(ctx, `UPDATE `+t.offsets+` SET last_processed_transaction_id = $1::text::xid8, offset_acked = $2
		WHERE consumer_group = $3`, last.transaction, last.offset, t.group)
	if err == nil {
		err = tx.Commit()
	}
	if err != nil {
		return 0, cmp.Or(refusal, err)
	}
	return len(rows), refusal
}

// next locks the offset, as the forwarder does, and reads on from it. It stops
// below the oldest running transaction, which could still add a row.
func (t forwarderTables) next(ctx context.Context, tx *sql.Tx) ([]forwarderRow, error) {
	var at forwarderRow
	err := tx.QueryRowContext(ctx, `SELECT last_processed_transaction_id::text, coalesce(offset_acked, 0) FROM `+t.offsets+`
		WHERE consumer_group = $1 FOR UPDATE`, t.group).Scan(&at.transaction, &at.offset)
	if err != nil {
		return nil, err
	}
	//nolint:gosec // PostgreSQL has quoted the name.
	rows, err := tx.QueryContext(ctx, `SELECT m.transaction_id::text, m."offset", m.payload FROM `+t.messages+` m
		WHERE (m.transaction_id, m."offset") > ($1::text::xid8, $2::bigint)
			AND m.transaction_id < pg_snapshot_xmin(pg_current_snapshot())
		ORDER BY m.transaction_id, m."offset" LIMIT 100`, at.transaction, at.offset)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var batch []forwarderRow
	for rows.Next() {
		var row forwarderRow
		if err := rows.Scan(&row.transaction, &row.offset, &row.envelope); err != nil {
			return nil, err
		}
		batch = append(batch, row)
	}
	return batch, rows.Err()
}

// waiting reports whether a message is uncommitted or unsent. It looks in that
// order, so that a commit between the two looks is not missed.
func (t forwarderTables) waiting(ctx context.Context) (waiting bool, err error) {
	err = t.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM pg_locks
		WHERE relation = $1::text::regclass AND mode = 'RowExclusiveLock'
			AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))`, t.messages).Scan(&waiting)
	if err != nil || waiting {
		return waiting, err
	}
	err = t.db.QueryRowContext(ctx, `SELECT EXISTS (SELECT FROM `+t.messages+` m, `+t.offsets+` o WHERE o.consumer_group = $1
		AND (m.transaction_id, m."offset") > (o.last_processed_transaction_id, coalesce(o.offset_acked, 0)))`, t.group).Scan(&waiting)
	return waiting, err
}

func (r forwarderRow) enqueue(ctx context.Context, o *Outbox, tx *sql.Tx) error {
	// The row's own UUID is that of the wrapper, which no consumer ever sees.
	var envelope struct {
		Topic    string            `json:"destination_topic"`
		UUID     string            `json:"uuid"`
		Payload  []byte            `json:"payload"`
		Metadata map[string]string `json:"metadata"`
	}
	if json.Unmarshal(r.envelope, &envelope) != nil || envelope.Topic == "" {
		return errors.New("it does not hold a forwarder's envelope; mend or delete it")
	}
	msg := message.NewMessage(envelope.UUID, envelope.Payload)
	msg.SetContext(ctx)
	msg.Metadata = envelope.Metadata
	return o.enqueue(ctx, tx, envelope.Topic, msg)
}
