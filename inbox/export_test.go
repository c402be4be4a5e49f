package inbox

import (
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/pg/txpool"
)

// LiveAt is what Live would return at a time.
func (c *Consumer) LiveAt(now time.Time) error { return c.liveAt(now) }

// CoreTx lets a test run SQL in any kind of transaction.
func (d Database[Tx]) CoreTx(tx Tx) core.Tx { return txpool.Pool[Tx](d).CoreTx(tx) }
