package ops

import (
	"cmp"
	"context"
	"time"

	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/pg/bounded"
)

// Config configures a [Client].
type Config struct {
	// Schema holds Postern's tables. The default is "postern".
	Schema string
	// Name labels the database in reports. The default is the database's name.
	Name string
	// Timeout bounds each report, and each batch of a repair. The default is 30 s.
	Timeout time.Duration
}

// Client works on one database. It is safe for concurrent use.
type Client struct {
	db      *bounded.DB
	name    string
	dryRuns dryRuns
	// patience is how long a backfill waits for another transaction, if a relay would be sending.
	patience time.Duration
}

// New returns a Client, which opens up to four connections as it needs them.
//
// The database is a URL, a *pgx.ConnConfig, or a *pgxpool.Config, whose
// BeforeConnect can give each new connection a short-lived password.
func New[D pg.Database](database D, cfg Config) (*Client, error) {
	db, err := bounded.Open(database, cfg.Schema, cmp.Or(cfg.Timeout, 30*time.Second))
	if err != nil {
		return nil, wrap("ops", err)
	}
	return &Client{db: db, name: cmp.Or(cfg.Name, db.Name), patience: 5 * time.Second}, nil
}

// Name returns the database's label.
func (c *Client) Name() string { return c.name }

// Close closes the connections.
func (c *Client) Close() { c.db.Close() }

// write is [bounded.DB.Retry], and says which command gives a right that is missing.
func (c *Client) write(ctx context.Context, fn func(*bounded.Tx) error) error {
	return c.db.Schema.Explain(c.db.Retry(ctx, fn))
}
