package main

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/postern/postern/core"
)

const (
	benchSource = "quote-service"
	benchRoute  = "bench"
	benchTopic  = "bench-events"
	idPrefix    = "01900000-0000-7000-8000-"
)

// backlog describes a series of events, numbered from zero. Every system gets
// the same ones.
type backlog struct {
	// events is how many there are. The drain functions apply -scale to it.
	events int
	// keys is the number of aggregates, drawn at random. The default is 10,000.
	keys int
	// skewed draws keys by Zipf's law instead of evenly.
	skewed bool
	// payload is the size of each event's JSON. The default is 512 bytes.
	payload int
	// routes shares the keys among this many routes. The default is one.
	routes int
	// topic is "bench-events" by default.
	topic string
	// edit changes each message, but not its id. Seeded backlogs are reused by
	// their description, so one with an edit needs a name of its own.
	edit func(i int, m *core.Message)
	name string
}

// of returns the backlog with another number of events.
func (b backlog) of(events int) backlog {
	b.events = events
	return b
}

func (b backlog) String() string {
	return fmt.Sprintln(b.events, b.keyCount(), b.skewed, b.payloadSize(), b.routes, b.topic, b.name)
}

func (b backlog) keyCount() int    { return cmp.Or(b.keys, 10_000) }
func (b backlog) payloadSize() int { return cmp.Or(b.payload, 512) }

// key returns the number of event i's key.
func (b backlog) key(i int) int {
	if b.skewed {
		return int(math.Pow(float64(b.keyCount()), float64(scatter(i)>>11)/(1<<53))) - 1
	}
	return int(scatter(i) % uint64(b.keyCount()))
}

func (b backlog) route(key int) string {
	if b.routes <= 1 {
		return benchRoute
	}
	return benchRoute + "-" + strconv.Itoa(key%b.routes)
}

// message returns event i, as a relay would hand it to a transport.
func (b backlog) message(i int) *core.Message {
	key := b.key(i)
	aggregate := "Q-" + strconv.Itoa(1_000_000+key)
	m := &core.Message{
		Event: core.Event{
			ID: fmt.Sprintf("%s%012x", idPrefix, i), Source: benchSource, Type: "QuoteAccepted", Version: 1,
			Tenant: "acme", AggregateType: "QUOTE", AggregateID: aggregate, AggregateVersion: int64(i + 1),
			Key: "acme:" + aggregate, ContentType: "application/json", Payload: b.body(i),
			OccurredAt: time.UnixMicro(1_750_000_000_000_000 + int64(i)*1009).UTC(),
		},
		Route: b.route(key), Topic: cmp.Or(b.topic, benchTopic), Position: int64(i + 1), Attempt: 1,
	}
	if b.edit != nil {
		b.edit(i, m)
	}
	return m
}

// messages returns all of them, for a client that sends from memory.
func (b backlog) messages() []*core.Message {
	all := make([]*core.Message, b.events)
	for i := range all {
		all[i] = b.message(i)
	}
	return all
}

// eventNumber returns the number of the event with this id, or -1.
func eventNumber(id string) int {
	digits, ok := strings.CutPrefix(id, idPrefix)
	i, err := strconv.ParseUint(digits, 16, 48)
	if !ok || err != nil {
		return -1
	}
	return int(i)
}

func (b backlog) body(i int) []byte {
	const opening, closing = `{"note":"`, `"}`
	text, n := prose(), b.payloadSize()-len(opening)-len(closing)
	start := int(scatter(^i) % uint64(len(text)-n))
	return slices.Concat([]byte(opening), text[start:start+n], []byte(closing))
}

// prose is what payloads are cut from. Its words repeat and its numbers do not,
// so it compresses to about half, where padding would compress to nothing.
var prose = sync.OnceValue(func() []byte {
	words := strings.Fields("quantity unitPrice currency productCode discount customerId deliveryDate status lineNumber approvedBy")
	random := rand.New(rand.NewPCG(1, 2))
	text := make([]byte, 0, 2<<20)
	for len(text) < cap(text)-32 {
		text = fmt.Appendf(text, "%s=%d, ", words[random.IntN(len(words))], random.IntN(1_000_000))
	}
	return text
})

func scatter(i int) uint64 {
	var source rand.PCG
	source.Seed(uint64(i), uint64(i))
	return source.Uint64()
}
