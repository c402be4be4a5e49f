package testenv

import (
	"bytes"
	"log/slog"
	"sync"
)

// Logger returns a logger that writes every level to t's log. It falls silent
// when the test ends, since logging after that would panic.
func Logger(t TB) *slog.Logger {
	return slog.New(slog.NewTextHandler(newLogWriter(t, ""), &slog.HandlerOptions{Level: slog.LevelDebug}))
}

type logWriter struct {
	prefix string

	mu sync.Mutex
	t  TB // nil once the test has ended
}

func newLogWriter(t TB, prefix string) *logWriter {
	w := &logWriter{t: t, prefix: prefix}
	t.Cleanup(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.t = nil
	})
	return w
}

func (w *logWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.t != nil {
		w.t.Logf("%s%s", w.prefix, bytes.TrimSuffix(p, []byte("\n")))
	}
	return len(p), nil
}
