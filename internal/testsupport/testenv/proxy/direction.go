package proxy

import (
	"bytes"
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// direction holds the faults of the traffic that goes one way.
type direction struct {
	dropping atomic.Bool
	delay    atomic.Int64 // a time.Duration
}

func (d *direction) drop() { d.dropping.Store(true) }

func (d *direction) restore() {
	d.dropping.Store(false)
	d.delay.Store(0)
}

// copy passes data on until from ends, and then closes to. It reads ahead of a
// delay, so that latency does not limit the rate.
func (d *direction) copy(ctx context.Context, to, from net.Conn) {
	defer to.Close()
	type chunk struct {
		data []byte
		due  time.Time
	}
	chunks := make(chan chunk, 1024)
	go func() {
		defer close(chunks)
		buffer := make([]byte, 32<<10)
		for broken := false; ; {
			n, err := from.Read(buffer)
			broken = broken || d.dropping.Load() // Nothing may follow a hole.
			if n > 0 && !broken {
				chunks <- chunk{bytes.Clone(buffer[:n]), time.Now().Add(time.Duration(d.delay.Load()))}
			}
			if err != nil {
				return
			}
		}
	}()
	for c := range chunks {
		if wait := time.Until(c.due); wait > 0 {
			testenv.Sleep(ctx, wait)
		}
		// The other direction sees a broken connection too, and closes from.
		_, _ = to.Write(c.data)
	}
}
