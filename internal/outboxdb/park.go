package outboxdb

import (
	"strconv"
	"time"
)

// Park is a new or changed parked row.
type Park struct {
	Position int64
	Status   Status
	Line     int64
	Attempts int
	// The row is due at Until, or after Wait by the database's clock, or never.
	Until time.Time
	Wait  time.Duration
	// An empty Code and Message keep the row's last error.
	Code, Message string
	// Key names the line of an unordered event that is set aside.
	Key string
	// Aside means that the row takes no place in its key's line.
	Aside bool
}

// parkKind is what the rows of one element of outbox_park's list share.
type parkKind struct {
	Status   Status `json:"status"`
	Attempts int    `json:"attempts,omitzero"`
	Code     string `json:"code,omitzero"`
	Message  string `json:"message,omitzero"`
	Key      string `json:"key,omitzero"`
}

// parkGroup is such an element.
type parkGroup struct {
	parkKind
	Positions bigints `json:"positions"`
	Lines     bigints `json:"lines,omitempty"`
	Untils    bigints `json:"untils,omitempty"` // in Unix microseconds
	Waits     bigints `json:"waits,omitempty"`
}

func groupParks(parks []Park) (groups []*parkGroup) {
	byKind := map[parkKind]*parkGroup{}
	var g *parkGroup
	for _, p := range parks {
		kind := parkKind{p.Status, p.Attempts, p.Code, p.Message, p.Key}
		if g == nil || g.parkKind != kind {
			g = byKind[kind]
		}
		if g == nil {
			g = &parkGroup{parkKind: kind}
			byKind[kind], groups = g, append(groups, g)
		}
		i := len(g.Positions)
		g.Positions = append(g.Positions, p.Position)
		g.Lines.set(i, p.Line)
		g.Waits.set(i, int64(p.Wait))
		if !p.Until.IsZero() {
			g.Untils.set(i, max(p.Until.UnixMicro(), 1)) // Zero is none, and any past time is due.
		}
	}
	return groups
}

// bigints is sent as an array's literal, which the server reads several times as fast
// as a JSON array.
type bigints []int64

// set fills a place beyond the list's end. Those that it leaves are zero, or missing.
func (b *bigints) set(i int, n int64) {
	if n != 0 {
		*b = append(append(*b, make([]int64, i-len(*b))...), n)
	}
}

func (b bigints) MarshalText() ([]byte, error) {
	text := []byte{'{'}
	for i, n := range b {
		if i > 0 {
			text = append(text, ',')
		}
		text = strconv.AppendInt(text, n, 10)
	}
	return append(text, '}'), nil
}
