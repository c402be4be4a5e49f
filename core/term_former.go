package core

import (
	"context"
	"slices"
	"time"

	"github.com/postern/postern/internal/cursor"
)

// A renamed route reads the log under both its names in one pass, so their events
// keep one order. It takes over each undelivered row of the former name as it meets it.

// overtaken returns what a route that has read up to high must read again, since it
// ran before it knew its former name.
func (t *term) overtaken(ctx context.Context, high int64, timeout time.Duration) ([]cursor.Range, error) {
	if t.route.Formerly == "" {
		return nil, nil
	}
	return t.in.db.Overtaken(ctx, t.route.Formerly, high, timeout)
}

// adopt returns a page's rows without those of the former name that are not the route's to send.
func (t *term) adopt(ctx context.Context, rows []arrival) ([]arrival, error) {
	if t.route.Formerly == "" {
		return rows, nil
	}
	var positions []int64
	for _, a := range rows {
		if a.former && t.cursor.Wants(a.position) {
			positions = append(positions, a.position)
		}
	}
	if len(positions) > 0 {
		var err error
		if positions, err = t.in.db.Adopt(ctx, t.route.Formerly, t.route.Name, positions); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(rows, func(a arrival) bool {
		_, adopted := slices.BinarySearch(positions, a.position)
		return a.former && !adopted
	}), nil
}
