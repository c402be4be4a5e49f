package relay

import (
	"context"
	"log/slog"

	"github.com/postern/postern/internal/lanes"
	"github.com/postern/postern/internal/outboxdb"
	"github.com/postern/postern/internal/relay/dispatch"
)

func logOutage(log *slog.Logger, n lanes.Notice) {
	switch lane := n.Lane.String(); {
	case n.Whole && n.Reason != "":
		log.Warn("postern: the destination is unavailable; probing", "lane", lane, "reason", n.Reason)
	case n.Whole:
		log.Info("postern: the destination is available again")
	case n.Reason != "":
		log.Warn("postern: a lane is unavailable; probing", "lane", lane, "reason", n.Reason)
	default:
		log.Info("postern: a lane is available again", "lane", lane)
	}
}

func logParked[M any](log *slog.Logger, n dispatch.Notice[M], describe func(*M) []slog.Attr) {
	p, level := n.Park, slog.LevelWarn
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

func logExpired(log *slog.Logger, e outboxdb.Expired) {
	log.Warn("postern: event expired, and will not be sent", "position", e.Position, "attempt", e.Attempts, "event_id", e.ID, "event_type", e.Type,
		"topic", e.Topic, "aggregate_type", e.AggregateType, "aggregate_id", e.AggregateID, "correlation_id", e.CorrelationID)
}
