package gormtx_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/gormtx"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

type note struct {
	ID     string
	outbox *core.Writer
}

func (n *note) AfterCreate(tx *gorm.DB) error {
	return n.outbox.Enqueue(tx.Statement.Context, gormtx.Of(tx), core.Event{ID: n.ID, Type: "Noted"})
}

func TestEventsShareGormsTransaction(t *testing.T) {
	t.Parallel()
	for _, prepare := range []bool{false, true} {
		t.Run(fmt.Sprint("PrepareStmt=", prepare), func(t *testing.T) {
			t.Parallel()
			url := outboxtest.Database(t, "")
			testenv.Exec(t, url, "CREATE TABLE notes (id text)")
			db, err := gorm.Open(postgres.Open(url), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
			require.NoError(t, err)
			pool, err := db.DB()
			require.NoError(t, err)
			defer pool.Close()
			outbox, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{{Name: "r"}}})
			require.NoError(t, err)
			enqueue := func(db *gorm.DB, ids ...string) error {
				var events []core.Event
				for _, id := range ids {
					events = append(events, core.Event{ID: id, Type: "T"})
				}
				return outbox.Enqueue(t.Context(), gormtx.Of(db), events...)
			}
			undo := errors.New("undo")

			require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
				require.NoError(t, enqueue(tx, "one"))
				require.ErrorIs(t, enqueue(tx, "refused", "one"), core.ErrDuplicate)
				require.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error {
					require.NoError(t, enqueue(tx, "nested"))
					return undo
				}), undo)
				return enqueue(tx.Session(&gorm.Session{PrepareStmt: true}), "two", "three")
			}))
			tx := db.Begin()
			require.NoError(t, enqueue(tx, "rolled back"))
			require.ErrorContains(t, enqueue(tx.Session(&gorm.Session{DryRun: true}), "dry"), "DryRun")
			require.NoError(t, tx.Rollback().Error)
			require.NoError(t, db.Create(&note{ID: "hook", outbox: outbox}).Error)

			for _, outside := range []*gorm.DB{db, db.WithContext(t.Context()), nil, {}} {
				require.ErrorContains(t, enqueue(outside, "pool"), "not in a transaction")
				require.ErrorContains(t, enqueue(outside, "pool", "pool 2"), "not in a transaction")
			}
			require.NoError(t, db.Transaction(func(tx *gorm.DB) error {
				require.NoError(t, outbox.Enqueue(t.Context(), gormtx.Of(tx), core.Event{ID: "timer", Type: "T", AvailableAt: time.Now().Add(time.Hour)}))
				for id, waits := range map[string]bool{"timer": true, "one": false} {
					moved, err := outbox.Reschedule(t.Context(), gormtx.Of(tx), id, time.Now())
					require.NoError(t, err)
					cancelled, err := outbox.Cancel(t.Context(), gormtx.Of(tx), id)
					require.NoError(t, err)
					assert.Equal(t, []bool{waits, waits}, []bool{moved, cancelled}, id)
				}
				return nil
			}))
			_, err = outbox.Cancel(t.Context(), gormtx.Of(db), "timer")
			require.ErrorContains(t, err, "not in a transaction")
			require.NoError(t, pool.Close())
			require.ErrorContains(t, enqueue(db.Begin(), "closed"), "database is closed")

			assert.Equal(t, []string{"one", "two", "three", "hook", "timer"},
				testenv.Value[[]string](t, url, "SELECT array_agg(id ORDER BY position) FROM postern.outbox"))
		})
	}
}

func TestCommandRunsOnceInGormsTransaction(t *testing.T) {
	t.Parallel()
	url := outboxtest.New(t).URL
	testenv.Exec(t, url, "CREATE TABLE effect (name text)")
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: testenv.Open(t, "pgx", url)}))
	require.NoError(t, err)
	store, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	idempotencytest.LifeOfAKey(t, store, url, "GORM", func(*testing.T) (core.Tx, func() error) {
		tx := db.Begin()
		return gormtx.Of(tx), func() error { return tx.Commit().Error }
	})
}
