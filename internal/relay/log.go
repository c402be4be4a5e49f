package relay

import (
	"context"
	"log/slog"

	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/dispatch"
)

func logNotice[M any](log *slog.Logger, n dispatch.Notice[M], describe func(*M) []slog.Attr) {
	switch {
	case n.Began != nil:
		log.Warn("postern: the destination is unavailable; probing", "code", n.Began.Code, "reason", n.Began.Reason())
		return
	case n.Ended:
		log.Info("postern: the destination is available again")
		return
	}
	p, level := n.Parked, slog.LevelWarn
	switch p.Status {
	case outboxdb.Dead:
		level = slog.LevelError
	case outboxdb.Scheduled:
		level = slog.LevelDebug
	default:
	}
	attrs := []slog.Attr{
		slog.String("status", string(p.Status)), slog.Int("attempt", p.Attempts), slog.Int64("position", p.Position),
		slog.String("code", p.Code), slog.String("reason", p.Message),
	}
	if n.Message != nil {
		attrs = append(attrs, describe(n.Message)...)
	}
	log.LogAttrs(context.Background(), level, "postern: event not delivered", attrs...)
}
