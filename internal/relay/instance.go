package relay

import (
	"log/slog"
	"time"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/window"
	"github.com/postern/postern/internal/wake"
)

// retryAfter is the pause after a failed read or fetch.
const retryAfter = 600 * time.Millisecond

// instance is what the parts of one run share.
type instance[M any] struct {
	Config[M]
	id     string
	log    *slog.Logger
	db     *outboxdb.DB
	budget *window.Budget
	health *health
	// The reader wakes for these: there may be new rows, or a route can take a page.
	poll, room wake.Signal
}
