package gormtx_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/core/gormtx"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/posterntest"
)

func TestRequestsRunOnceOnGORM(t *testing.T) {
	t.Parallel()
	db, outbox := inboxtest.New(t), newOutbox(t)
	store, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	begin, err := gormtx.Beginner(open(t, db.URL, 1, gorm.Config{PrepareStmt: true}))
	require.NoError(t, err)
	once, err := idempotency.Middleware(store, begin, idempotencytest.HTTPConfig(t))
	require.NoError(t, err)
	idempotencytest.Refusals(t, db.Pool, once, gormtx.Of)

	for name, habit := range habits {
		h := once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			tx, _ := idempotency.TxFrom[*gorm.DB](r.Context())
			assert.Equal(t, r.Context(), tx.Statement.Context)
			assert.NoError(t, tx.Create(&effect{Label: name, outbox: outbox}).Error, name)
			if habit.do(tx, name) != nil {
				w.WriteHeader(http.StatusInternalServerError)
			}
		}))
		for range 2 {
			assert.Equal(t, habit.effects > 0, idempotencytest.Post(h, `"`+name+`"`).Code == http.StatusOK, name)
		}
		assert.Equal(t, habit.effects, db.Count(`effect WHERE label = $1`, name), name)
	}
}

func TestTheTestKitTakesGORM(t *testing.T) {
	t.Parallel()
	db, outbox := posterntest.New(t, posterntest.Config{Setup: `CREATE TABLE effect (n serial, label text)`}), newOutbox(t)
	pool := open(t, db.URL, 2, gorm.Config{})
	enqueued, err := posterntest.Handle(db, gormtx.Inbox(pool), func(_ context.Context, tx *gorm.DB, _ core.Event) error {
		return tx.Create(&effect{outbox: outbox}).Error
	}, core.Event{Type: "T"})
	require.NoError(t, err)
	assert.Len(t, enqueued, 1)

	begin, err := gormtx.Beginner(pool)
	require.NoError(t, err)
	_, enqueued = posterntest.Serve(db, begin, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		tx, _ := idempotency.TxFrom[*gorm.DB](r.Context())
		assert.NoError(t, tx.Create(&effect{outbox: outbox}).Error)
	}), httptest.NewRequest(http.MethodPost, "/", nil))
	assert.Len(t, enqueued, 1)
}
