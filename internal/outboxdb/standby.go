package outboxdb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const cancelledWaitKey = "postern/cancelled-wait"

var errUnreplicated = errors.New("the wait for the synchronous standbys was cancelled; nothing is sent until they have it")

// watchNotices marks a connection whose commit gave up waiting for the standbys. The
// server calls that a success, with a warning whose text may be translated.
func watchNotices(next pgconn.NoticeHandler) pgconn.NoticeHandler {
	return func(conn *pgconn.PgConn, notice *pgconn.Notice) {
		if notice.Routine == "SyncRepWaitForLSN" && notice.SeverityUnlocalized == "WARNING" {
			conn.CustomData()[cancelledWaitKey] = true
		}
		if next != nil {
			next(conn, notice)
		}
	}
}

// replicated returns a statement's error, or one if the standbys may lack what it read.
func replicated(conn *pgx.Conn, err error) error {
	if err == nil && conn.PgConn().CustomData()[cancelledWaitKey] != nil {
		return errUnreplicated
	}
	return err
}

// explainTimeout names the likely cause of a commit's timeout, which otherwise looks
// like a silent network.
func (db *DB) explainTimeout(ctx context.Context, err error) error {
	if !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	var standbys string
	// If the server does not answer this either, the timeout says all that is known.
	_ = db.call(ctx, db.control, time.Second, into(&standbys), `SELECT current_setting('synchronous_standby_names')`)
	if standbys == "" {
		return err
	}
	return fmt.Errorf("%w; the server answers, but its commits wait for synchronous standbys (%s), which may be down", err, standbys)
}
