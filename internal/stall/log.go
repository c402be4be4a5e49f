package stall

import (
	"log/slog"
	"time"
)

// remindAfter is how often a stall that lasts is logged.
const remindAfter = 5 * time.Minute

// Log tells of the start and the end of stalls of one kind.
type Log struct {
	log *slog.Logger
	// subject begins each message, and key is the attribute that names what is stalled.
	subject, key string
	told         map[string]told
}

type told struct {
	id string
	at time.Time
}

// NewLog returns one that writes, say, "a lane is stalled" with the attribute "lane".
func NewLog(log *slog.Logger, subject, key string) *Log {
	return &Log{log: log, subject: subject, key: key, told: map[string]told{}}
}

// Tell takes the oldest event of everything that is stalled now, by name.
func (l *Log) Tell(now time.Time, stalled map[string]Event) {
	for name, e := range stalled {
		if last := l.told[name]; last.id == e.ID && now.Sub(last.at) < remindAfter {
			continue
		}
		l.told[name] = told{e.ID, now}
		attrs := []any{l.key, name, "event_id", e.ID, "waited", now.Sub(e.Since).Round(time.Second)}
		if e.Source != "" {
			attrs = append(attrs, "source", e.Source)
		}
		l.log.Error(l.subject+" is stalled: work has waited a minute and none has finished", attrs...)
	}
	for name := range l.told {
		if _, still := stalled[name]; !still {
			delete(l.told, name)
			l.log.Info(l.subject+" is no longer stalled", l.key, name)
		}
	}
}

// StalledLanes returns them as [Log.Tell] takes them.
func (r Report) StalledLanes() map[string]Event {
	stalled := map[string]Event{}
	for _, l := range r.Lanes {
		if l.State == Stalled && l.Oldest.ID != "" {
			stalled[l.Name] = l.Oldest
		}
	}
	return stalled
}
