package gormtx_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/gorm"

	"github.com/postern/postern/core/gormtx"
	"github.com/postern/postern/inbox/idempotency"
	"github.com/postern/postern/internal/testsupport/idempotencytest"
	"github.com/postern/postern/internal/testsupport/inboxtest"
)

func TestRequestsRunOnceOnGORM(t *testing.T) {
	t.Parallel()
	db, outbox := inboxtest.New(t), newOutbox(t)
	store, err := idempotency.New(idempotency.Config{})
	require.NoError(t, err)
	once, err := gormtx.Middleware(store, open(t, db.URL, 1, gorm.Config{PrepareStmt: true}), idempotencytest.HTTPConfig(t))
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
