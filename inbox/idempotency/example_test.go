package idempotency_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"net/http"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox/idempotency"
)

func ExampleStore_Do() {
	var (
		ctx  context.Context
		db   *sql.DB
		key  string
		body []byte
	)
	store, err := idempotency.New(idempotency.Config{})
	if err != nil {
		log.Fatal(err)
	}

	accept := func() ([]byte, error) {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return nil, err
		}
		defer tx.Rollback()

		command := idempotency.Command{Tenant: "acme", Key: key, Type: "AcceptQuote", Request: body}
		result, err := store.Do(ctx, tx, command, func(ctx context.Context) ([]byte, error) {
			_, err := tx.ExecContext(ctx, `UPDATE quote SET status = 'ACCEPTED' WHERE id = 42`)
			return []byte(`{"status":"ACCEPTED"}`), err
		})
		if err != nil {
			return nil, err
		}
		return result.Response, tx.Commit()
	}
	fmt.Println(accept())
}

func ExampleMiddleware() {
	var (
		db           *sql.DB
		store        *idempotency.Store
		authenticate func(http.Handler) http.Handler
		tenantOf     func(*http.Request) string
		userOf       func(*http.Request) string
	)
	begin := func(ctx context.Context) (*sql.Tx, error) { return db.BeginTx(ctx, nil) }
	once, err := idempotency.Middleware(store, begin, idempotency.HTTPConfig{Scope: userOf, Tenant: tenantOf})
	if err != nil {
		log.Fatal(err)
	}

	accept := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := idempotency.TxFrom[*sql.Tx](r.Context())
		_, err := tx.ExecContext(r.Context(), `UPDATE quote SET status = 'ACCEPTED' WHERE id = $1`, r.PathValue("id"))
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	})
	http.Handle("POST /quotes/{id}/accept", authenticate(once(accept)))
}

func ExampleRemember() {
	var outbox *core.Writer
	decline := func(w http.ResponseWriter, r *http.Request) {
		tx, _ := idempotency.TxFrom[*sql.Tx](r.Context())
		if err := outbox.Enqueue(r.Context(), tx, core.Event{Type: "PaymentDeclined", AggregateID: r.PathValue("id")}); err != nil {
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		idempotency.Remember(r.Context())
		http.Error(w, "the card was declined", http.StatusPaymentRequired)
	}
	_ = decline
}
