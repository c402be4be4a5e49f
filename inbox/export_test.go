package inbox

import "time"

// LiveAt is what Live would return at a time.
func (c *Consumer) LiveAt(now time.Time) error { return c.liveAt(now) }
