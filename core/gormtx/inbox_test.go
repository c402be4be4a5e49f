package gormtx_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/gormtx"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

var errUndo = core.Permanent(errors.New("undo"))

// open limits the pool, so that a statement outside its transaction would wait for ever on one of 1.
func open(t *testing.T, url string, size int, cfg gorm.Config) *gorm.DB {
	pool := testenv.Open(t, "pgx", url)
	pool.SetMaxOpenConns(size)
	pool.SetMaxIdleConns(size)
	cfg.Logger = logger.Discard
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), &cfg)
	require.NoError(t, err)
	return db
}

// effect is a row of inboxtest's table. Its hook enqueues if it has an outbox.
type effect struct {
	N      int `gorm:"primaryKey"`
	Label  string
	outbox *core.Writer
}

func (effect) TableName() string { return "effect" }

func (e *effect) AfterCreate(tx *gorm.DB) error {
	if e.outbox == nil {
		return nil
	}
	return e.outbox.Enqueue(tx.Statement.Context, gormtx.Of(tx), core.Event{Type: "Created"})
}

func newOutbox(t *testing.T) *core.Writer {
	outbox, err := core.NewWriter(core.WriterConfig{Source: "test", Routes: []core.Route{{Name: "r"}}})
	require.NoError(t, err)
	return outbox
}

func TestInboxKeepsItsPromisesOnGORM(t *testing.T) {
	t.Parallel()
	type pool = inbox.Database[*gorm.DB]
	for name, tt := range map[string]struct {
		size int
		test func(*testing.T, *inboxtest.DB, pool)
	}{
		"tour":          {3, func(t *testing.T, db *inboxtest.DB, p pool) { inboxtest.Tour(t, db, p, "postern") }},
		"handler":       {4, func(t *testing.T, db *inboxtest.DB, p pool) { inboxtest.Misbehave(t, db, p, false) }},
		"batch handler": {4, func(t *testing.T, db *inboxtest.DB, p pool) { inboxtest.MisbehaveTogether(t, db, p, false) }},
		"abandoned":     {1, inboxtest.Abandons[*gorm.DB]},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			db := inboxtest.New(t)
			tt.test(t, db, gormtx.Inbox(open(t, db.URL, tt.size, gorm.Config{PrepareStmt: true})))
		})
	}
}

const card = "4111111111111111"

// habits are what GORM's users do in a transaction. Each follows the creation of one effect.
var habits = map[string]struct {
	do      func(tx *gorm.DB, label string) error
	want    string
	effects int
}{
	"creates, then fails": {func(*gorm.DB, string) error { return errUndo }, "DEAD permanent", 0},
	"nests": {func(tx *gorm.DB, label string) error {
		return tx.Transaction(func(tx *gorm.DB) error {
			_ = tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&effect{Label: label}).Exec("SELECT 1/0").Error })
			return tx.Create(&effect{Label: label}).Error
		})
	}, "PROCESSED", 2},
	"nests, then fails": {func(tx *gorm.DB, label string) error {
		return errors.Join(errUndo, tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&effect{Label: label}).Error }))
	}, "DEAD permanent", 0},
	"creates in batches": {func(tx *gorm.DB, label string) error {
		return tx.CreateInBatches([]effect{{Label: label}, {Label: label}, {Label: label}}, 2).Error
	}, "PROCESSED", 4},
	"prepares": {func(tx *gorm.DB, label string) error {
		return tx.Session(&gorm.Session{PrepareStmt: true, NewDB: true}).Create(&effect{Label: label}).Error
	}, "PROCESSED", 2},
	"begins": {func(tx *gorm.DB, label string) error {
		return tx.Begin().Create(&effect{Label: label}).Error
	}, "FAILED error", 0},
	"begins and commits blindly": {func(tx *gorm.DB, label string) error {
		tx.Begin().Create(&effect{Label: label}).Commit()
		return nil
	}, inboxtest.Ended, 0},
	"spoils its session": {func(tx *gorm.DB, _ string) error {
		tx.Statement.Table, tx.Statement.ConnPool, tx.DryRun = "other", nil, true
		tx.Statement.Settings.Store("spoiled", true)
		_ = tx.AddError(errUndo)
		return nil
	}, "PROCESSED", 1},
	"chains conditions": {func(tx *gorm.DB, label string) error {
		tx.Where("false").Limit(1)
		return tx.Where("label = ?", label).First(&effect{}).Error
	}, "PROCESSED", 1},
	"sends a bad value": {func(tx *gorm.DB, _ string) error { return tx.Exec("SELECT ?::text::int", card).Error }, "FAILED error", 0},
	"sets a bad value": {func(tx *gorm.DB, _ string) error {
		return tx.Model(&effect{N: 1}).Update("label", struct{ Card string }{card}).Error
	}, "FAILED error", 0},
	"sets a bad time": {func(tx *gorm.DB, _ string) error {
		type timed struct {
			ID int
			At time.Time
		}
		return tx.Model(&timed{ID: 1}).Update("at", "x"+card).Error
	}, "FAILED error", 0},
	"creates no model": {func(tx *gorm.DB, _ string) error { return tx.Create([]string{card}).Error }, "FAILED error", 0},
}

func TestHandlersUseGORMAsInAnyTransaction(t *testing.T) {
	t.Parallel()
	db, outbox := inboxtest.New(t), newOutbox(t)
	var messages []inbox.Message
	for name := range habits { // Each shares a transaction with one that only creates.
		messages = append(messages, inboxtest.Message(name, name, "tenantid", name), inboxtest.Message("after "+name, "after "+name, "tenantid", name))
	}
	source, pool := db.Queue(messages...), open(t, db.URL, 1, gorm.Config{}).Set("given", true)
	inboxtest.Start(t, gormtx.Inbox(pool), inbox.Config{BatchSize: 10}, func(ctx context.Context, tx *gorm.DB, e core.Event) error {
		_, given := tx.Get("given")
		_, spoiled := tx.Get("spoiled")
		assert.True(t, given && !spoiled && tx.Statement.Context == ctx, e.ID)
		if err := tx.Create(&effect{Label: e.ID, outbox: outbox}).Error; err != nil {
			return err
		}
		if habit, ok := habits[e.ID]; ok {
			return habit.do(tx, e.ID)
		}
		return nil
	}, source)
	source.Wait(t)

	for name, habit := range habits {
		assert.Equal(t, []string{habit.want, "PROCESSED"}, db.Strings(`SELECT concat_ws(' ', e.status, p.last_error_code) FROM postern.inbox_event e
			LEFT JOIN postern.inbox_parked p USING (event_id) WHERE event_id IN ($1, 'after ' || $1) ORDER BY event_id <> $1`, name), name)
		assert.Equal(t, habit.effects, db.Count(`effect WHERE label = $1`, name), name)
		assert.Equal(t, min(habit.effects, 1), db.Count(`postern.outbox WHERE causation_id = $1`, name), name)
		assert.Equal(t, 1, db.Count(`effect WHERE label = $1`, "after "+name), name)
	}
	assert.NotContains(t, fmt.Sprint(db.Strings(`SELECT last_error_message FROM postern.inbox_parked`)), card)
}

func TestAHooksFollowUpHasTheSameIDInAnyHandler(t *testing.T) {
	t.Parallel()
	outbox := newOutbox(t)
	followUps := func(start func(*inboxtest.DB, inbox.Database[*gorm.DB], inbox.Source)) []string {
		db := inboxtest.New(t)
		source := db.Queue(inboxtest.Message("1", "a"), inboxtest.Message("2", "b"))
		start(db, gormtx.Inbox(open(t, db.URL, 2, gorm.Config{})), source)
		source.Wait(t)
		return db.Strings(`SELECT causation_id || ' ' || id FROM postern.outbox ORDER BY 1`)
	}

	want := followUps(func(db *inboxtest.DB, _ inbox.Database[*gorm.DB], source inbox.Source) {
		db.Start(inbox.Config{}, func(ctx context.Context, tx pgx.Tx, _ core.Event) error {
			return outbox.Enqueue(ctx, core.Pgx(tx), core.Event{Type: "Created"})
		}, source)
	})
	require.Len(t, want, 2)
	assert.Equal(t, want, followUps(func(_ *inboxtest.DB, pool inbox.Database[*gorm.DB], source inbox.Source) {
		inboxtest.Start(t, pool, inbox.Config{BatchSize: 10}, func(_ context.Context, tx *gorm.DB, _ core.Event) error {
			return tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&effect{outbox: outbox}).Error })
		}, source)
	}))
	assert.Equal(t, want, followUps(func(_ *inboxtest.DB, pool inbox.Database[*gorm.DB], source inbox.Source) {
		inboxtest.StartBatch(t, pool, inbox.Config{}, func(ctx context.Context, tx *gorm.DB, events []core.Event) (err error) {
			assert.ErrorIs(t, tx.Create(&effect{outbox: outbox}).Error, core.ErrInvalid, "it names no cause")
			for _, e := range events {
				err = errors.Join(err, tx.WithContext(core.CausedBy(ctx, e)).Create(&effect{outbox: outbox}).Error)
			}
			return err
		}, source)
	}))
}

func TestAnEffectIsRecordedInGORM(t *testing.T) {
	t.Parallel()
	db := inboxtest.New(t)
	consumer, err := inbox.NewEffect(gormtx.Inbox(open(t, db.URL, 2, gorm.Config{})), inbox.Config{Name: "c", Logger: testenv.Logger(t)}, inbox.Effect[*gorm.DB, string]{
		Call: func(_ context.Context, key string, _ core.Event) (string, error) { return key, nil },
		Record: func(_ context.Context, tx *gorm.DB, _ core.Event, key string) error {
			return tx.Create(&effect{Label: fmt.Sprint(key == inbox.EffectKey(tx.Statement.Context))}).Error
		},
	})
	require.NoError(t, err)
	testenv.Background(t, func(ctx context.Context) error {
		return consumer.Run(ctx, inboxtest.NewBacklog(inboxtest.Message("1", "a")))
	})
	db.WaitStatus("1", "PROCESSED")
	assert.Equal(t, []string{"true"}, db.Effects())
}

type wrappedPool struct{ *sql.DB }

func TestOnlyAUsablePoolIsTaken(t *testing.T) {
	t.Parallel()
	db := open(t, testenv.PostgresURL(t), 2, gorm.Config{PrepareStmt: true})
	tx := db.Begin()
	defer tx.Rollback()
	wrapped, err := gorm.Open(postgres.New(postgres.Config{Conn: wrappedPool{testenv.Open(t, "pgx", testenv.PostgresURL(t))}}))
	require.NoError(t, err)
	store, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	for want, db := range map[string]*gorm.DB{
		"is nil": nil, "not from gorm.Open": {}, "in a transaction": tx, "DryRun": db.Session(&gorm.Session{DryRun: true}),
		"already failed": db.Exec("SELECT 1/0"), "ConnPool is a gormtx_test.wrappedPool": wrapped,
	} {
		_, err := inbox.New(gormtx.Inbox(db), inbox.Config{Name: "c"}, func(context.Context, *gorm.DB, core.Event) error { return nil })
		require.ErrorContains(t, err, want)
		_, err = gormtx.Beginner(db)
		require.ErrorContains(t, err, want)
	}
	_, err = idempotency.Middleware(store, func(context.Context) (*gorm.DB, error) { return tx, nil }, idempotencytest.HTTPConfig(t))
	require.ErrorContains(t, err, "use gormtx.Beginner")
}
