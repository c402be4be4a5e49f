package ops

import "time"

// SetPatience sets how long a backfill waits for another transaction.
func (c *Client) SetPatience(d time.Duration) { c.patience = d }
