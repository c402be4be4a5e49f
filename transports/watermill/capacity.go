package watermill

import (
	"context"
	"sync"
)

// capacity bounds a route's calls to the publisher. A call that outlives its deadline
// counts against its topic instead, so that a topic that hangs neither piles up
// goroutines nor keeps the route's others waiting.
type capacity struct {
	running chan struct{}

	mu      sync.Mutex
	overdue map[string]int
}

// slot is one call's share of a capacity.
type slot struct {
	topic            string
	running, overdue bool
}

// take waits for room. It fails if ctx ends, or the topic has too many overdue calls.
func (c *capacity) take(ctx context.Context, s *slot, topic string) bool {
	c.mu.Lock()
	hangs := c.overdue[topic] >= cap(c.running)
	c.mu.Unlock()
	if hangs {
		return false
	}
	select {
	case c.running <- struct{}{}:
		*s = slot{topic: topic, running: true}
		return true
	case <-ctx.Done():
		return false
	}
}

func (c *capacity) release(s *slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !s.overdue {
		s.running = false
		<-c.running
	} else if c.overdue[s.topic]--; c.overdue[s.topic] == 0 {
		delete(c.overdue, s.topic)
	}
}

// abandon makes overdue those that are still running.
func (c *capacity) abandon(slots []slot) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range slots {
		if s := &slots[i]; s.running {
			s.overdue = true
			c.overdue[s.topic]++
			<-c.running
		}
	}
}
