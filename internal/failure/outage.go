package failure

import "time"

// longestWait caps the time that an unavailable destination may ask for, so that
// one wrong answer cannot stop its work for good.
const longestWait = time.Hour

var probePause = Backoff{First: 50 * time.Millisecond, Longest: 2 * time.Second}

// ProbeWait returns how long to wait after so many failed probes, if the
// destination asked to be left alone until the given time, which may be zero.
func ProbeWait(now time.Time, probes int, until time.Time) time.Duration {
	return max(probePause.After(probes), min(until.Sub(now), longestWait))
}

// Outage paces the probes of something that is unavailable. The zero value is no
// outage.
type Outage struct {
	reason  string
	since   time.Time
	probeAt time.Time
	probes  int
}

// On reports whether there is an outage.
func (o *Outage) On() bool { return o.reason != "" }

// Reason says why there is one, in words that are fit to store and to log.
func (o *Outage) Reason() string { return o.reason }

// ProbeAt returns the earliest time for the next probe.
func (o *Outage) ProbeAt() time.Time { return o.probeAt }

// Since returns when the outage began.
func (o *Outage) Since() time.Time { return o.since }

// Probes returns how many have left.
func (o *Outage) Probes() int { return o.probes }

// Fail notes a sign of the outage, and reports whether it is the first.
func (o *Outage) Fail(now time.Time, f Failure) (began bool) {
	began, o.reason = !o.On(), f.Reason()
	if began {
		o.since, o.probeAt = now, now.Add(ProbeWait(now, 0, f.Until))
	} else if f.Until.After(o.probeAt) {
		o.probeAt = now.Add(min(f.Until.Sub(now), longestWait))
	}
	return began
}

// Probe notes that a probe has left. The next does not wait for its answer, which
// may hang on a dead connection.
func (o *Outage) Probe(now time.Time) {
	o.probes++
	o.probeAt = now.Add(probePause.After(o.probes))
}

// Unprobe takes back a probe that showed nothing.
func (o *Outage) Unprobe(now time.Time) { o.probes, o.probeAt = max(0, o.probes-1), now }

// Follow makes this the outage of a whole, of which a part is out.
func (o *Outage) Follow(part *Outage) {
	if !o.On() {
		o.since = part.since
	}
	o.reason = part.reason
}

// OutError is the reason for an outage in which nothing succeeds.
type OutError string

func (e OutError) Error() string { return string(e) }
