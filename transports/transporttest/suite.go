package transporttest

import (
	"errors"
	"testing"

	"github.com/postern/postern/core"
)

// Destination is a transport together with the means to watch and disturb what
// it sends to. Transport, Received and one of Interrupt and Stall are required.
// A check that needs a field left empty is skipped.
type Destination struct {
	// Transport is the transport under test.
	Transport core.Transport
	// Topic is the topic of every message. The default is "transporttest".
	Topic string
	// Prepare reshapes each message before its first Publish, for a transport
	// that takes only messages of a certain form. It may change any field, but
	// must keep ids distinct, equal keys equal and distinct keys distinct. It
	// may be called concurrently.
	Prepare func(*core.Message)

	// Received returns everything that the destination has accepted so far,
	// each key's messages in the order of arrival. Repeats are allowed. The
	// suite polls it, but not during an Interrupt or a Stall.
	Received func() []Delivery
	// AttributePrefix is what precedes the name of each CloudEvents attribute in
	// [Delivery.Headers], such as "ce_". Empty means that none are sent.
	AttributePrefix string
	// NoPayload, NoHeaders and NoOrder declare what Received cannot report: the
	// payload, the headers and content type, and the order of arrival.
	NoPayload, NoHeaders, NoOrder bool

	// Refuse holds, for each kind of failure that a single message can meet, a
	// function that makes the given message meet it. The function may change the
	// message, after Prepare, or tell the destination its id.
	Refuse map[core.FailureKind]func(*core.Message)
	// Interrupt makes the destination unreachable until restore is called.
	Interrupt func() (restore func())
	// Stall makes the destination stop answering, without closing a connection,
	// until restore is called.
	Stall func() (restore func())
}

// Delivery is a message as the destination holds it.
type Delivery struct {
	// ID is the event's id.
	ID          string
	Payload     []byte
	ContentType string
	// Headers holds every header, decoded. The letter case of names is ignored.
	Headers map[string]string
}

// Run runs each check as a subtest, one at a time. Each calls open for a
// transport and an empty destination; open closes both with t.Cleanup.
// Run may be called from a parallel test.
func Run(t *testing.T, open func(t *testing.T) Destination) {
	t.Helper()
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) {
			s := newSession(t.Context(), patience)
			t.Cleanup(func() { // Registered first, so it runs after those of open.
				if err := s.leaks(); err != nil {
					t.Error(err)
				}
			})
			if err := s.run(open(t), c.run); errors.Is(err, errUndeclared) {
				t.Skip(err)
			} else if err != nil {
				t.Fatal(err)
			}
		})
	}
}

var errUndeclared = errors.New("not declared by the Destination")

type check struct {
	name string
	run  func(*session) error
}

var checks = []check{
	{"Content", checkContent},
	{"Order", checkOrder},
	{"Plain", checkRefusal(core.KindPlain)},
	{"Retryable", checkRefusal(core.KindRetryable)},
	{"Permanent", checkRefusal(core.KindPermanent)},
	{"Deferred", checkRefusal(core.KindDeferred)},
	{"Unavailable", checkRefusal(core.KindUnavailable)},
	{"Cancelled", checkCancelled},
	{"Deadline", checkDeadline},
	{"Outage", checkOutage},
}

func (d Destination) validate() error {
	switch {
	case d.Transport == nil:
		return errors.New("Destination.Transport is nil")
	case d.Received == nil:
		return errors.New("Destination.Received is nil")
	case d.Interrupt == nil && d.Stall == nil:
		return errors.New("Destination.Interrupt and Stall are both nil; without one, an early acknowledgement goes unseen")
	}
	return nil
}
