package inbox

import (
	"errors"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/failure"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg"
	"github.com/postern/postern/internal/redact"
)

const (
	readOnly            = "25006"
	lockTimeout         = "55P03"
	inFailedTransaction = "25P02"
)

// quickRetries are the waits between a message's tries before it is parked.
var quickRetries = [...]time.Duration{20 * time.Millisecond, 100 * time.Millisecond}

// parking is why a message is parked, and until when.
type parking struct {
	outcome       Outcome
	due           time.Time
	code, message string
	// committed says that the handler has committed the message's record.
	committed bool
	// counted says that it uses an attempt, and abandoned that its handler is still running.
	counted, abandoned bool
	// ofCall says that it comes from an effect's call, and givesUp that GiveUp is to follow.
	ofCall, givesUp bool
}

var held = &parking{outcome: Held}

func (f *parking) stored() inboxdb.Parking {
	return inboxdb.Parking{Status: strings.ToUpper(string(f.outcome)), Counted: f.counted, Due: f.due, Code: f.code, Message: f.message}
}

func undecodable(err error) *parking {
	f := &parking{outcome: Dead, counted: true, code: "undecodable", message: redact.Text(err)}
	if errors.Is(err, errNoID) {
		f.code = "no_id"
	}
	return f
}

// decide returns how a handler's failure parks a message that has failed so many
// times before.
func decide(policy core.RetryPolicy, cause core.Failure, attempts int) *parking {
	now := time.Now()
	d := failure.Policy(policy).Decide(now, failure.Failure(cause), attempts, rand.Int64N)
	return &parking{outcome: Outcome(strings.ToLower(string(d.Status))), counted: d.Counted, due: d.Due(now), code: d.Code, message: d.Reason}
}

// decide is the function of that name for a failure of the message's handler.
func (t *task) decide(policy core.RetryPolicy, cause core.Failure) *parking {
	if t.call != nil && t.call.step == StepGiveUp {
		policy.MaxAttempts = 0 // The calls may have used them up.
	}
	return decide(policy, cause, t.attempts)
}

func isUnavailable(err error) bool {
	return err != nil && core.Classify(err).Kind == core.KindUnavailable
}

// contended reports a deadlock or a serialization failure.
func contended(err error) bool {
	state := pg.SQLState(err)
	return state == "40001" || state == "40P01"
}

// databaseDown reports an error that says that a database is unavailable. It leaves out 08P01,
// which a bad statement also gets.
func databaseDown(err error) bool {
	switch state := pg.SQLState(err); state {
	case readOnly, "53100", "53300", "57P01", "57P02", "57P03":
		return true
	default:
		return strings.HasPrefix(state, "080")
	}
}
