package failure

import "time"

// Backoff is a pause that doubles from First to Longest.
type Backoff struct{ First, Longest time.Duration }

// After returns the pause that follows so many earlier ones.
func (b Backoff) After(pauses int) time.Duration {
	pause := b.First
	for ; pauses > 0 && pause < b.Longest; pauses-- {
		pause *= 2
	}
	return min(pause, b.Longest)
}
