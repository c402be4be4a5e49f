// Package stall says when work is not moving, without knowing why: it has waited a
// minute, and nothing has finished in that time. The relay and the inbox share it.
//
// The database can tell that of a route or of a consumer's parked messages by itself,
// with the functions outbox_stall and inbox_stall. A route's lanes and unparked messages
// are known only to the process that has them, which keeps a [Watch] and stores its [Report].
package stall

import (
	"encoding/json"
	"time"
)

// After is how long work may wait with nothing finishing.
const After = time.Minute

// State is a lane's trouble.
type State string

// The states, worst first. They are those of package ops.
const (
	Stalled State = "stalled"
	Outage  State = "outage"
	Backlog State = "backlog"
)

// Event is an event that waits. Only a consumer's has a Source.
type Event struct {
	ID     string    `json:"id"`
	Source string    `json:"source,omitzero"`
	Since  time.Time `json:"since"`
}

// Lane is a lane in trouble.
type Lane struct {
	Name  string    `json:"name"`
	State State     `json:"state"`
	Since time.Time `json:"since"`
	// Reason is that of its outage, if it has one.
	Reason string `json:"reason,omitzero"`
	Oldest Event  `json:"oldest,omitzero"`
}

// Report is what a route's holder or a consumer instance tells operators.
type Report struct {
	// Stalled is the oldest message of a stalled consumer instance.
	Stalled Event `json:"stalled,omitzero"`
	// Lanes holds the worst of those that Counts counts.
	Lanes  []Lane        `json:"lanes,omitzero"`
	Counts map[State]int `json:"counts,omitzero"`
	// Rate is the events per second that a route's holder delivers, by a [Meter].
	Rate float64 `json:"rate,omitzero"`
}

// Empty reports whether it has nothing to tell.
func (r Report) Empty() bool { return r.Stalled.ID == "" && len(r.Lanes) == 0 && r.Rate == 0 }

// Encode returns the report as it is stored, which is nil if it is empty.
func (r Report) Encode() []byte {
	if r.Empty() {
		return nil
	}
	data, _ := json.Marshal(r) // Its times are within JSON's range.
	return data
}

// Decode undoes [Report.Encode].
func Decode(data []byte) (r Report, err error) {
	if len(data) > 0 {
		err = json.Unmarshal(data, &r)
	}
	return r, err
}

// Named returns the events that the report names.
func (r Report) Named() (events []Event) {
	if r.Stalled.ID != "" {
		events = append(events, r.Stalled)
	}
	for _, l := range r.Lanes {
		if l.Oldest.ID != "" {
			events = append(events, l.Oldest)
		}
	}
	return events
}
