package app

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/posterntest"
)

func TestAQuoteIsAcceptedOnlyAtTheVersionThatWasSeen(t *testing.T) {
	t.Parallel()
	db := posterntest.New(t, posterntest.Config{Setup: quoteTables + `; INSERT INTO quote VALUES ('Q-1', 'Initech', 9900)`})
	outbox, err := core.NewWriter(core.WriterConfig{Source: "quote-service", Routes: []core.Route{{Name: "quotes"}}})
	require.NoError(t, err)
	begin := func(ctx context.Context) (*sqlx.Tx, error) { return sqlx.NewDb(db.SQL, "pgx").BeginTxx(ctx, nil) }
	accept := func() (*httptest.ResponseRecorder, posterntest.Enqueued) {
		r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(`{"version": 1}`))
		r.SetPathValue("id", "Q-1")
		return posterntest.Serve(db, begin, http.HandlerFunc(quotes{tenant: "acme", outbox: outbox}.accept), r)
	}

	response, enqueued := accept()
	require.Equal(t, http.StatusOK, response.Code)
	enqueued.RequireEnqueued(t, core.Event{Type: "QuoteAccepted", AggregateID: "Q-1", AggregateVersion: 2})

	response, enqueued = accept()
	require.Equal(t, http.StatusPreconditionFailed, response.Code)
	require.Empty(t, enqueued)
}
