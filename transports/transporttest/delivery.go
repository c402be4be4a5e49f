package transporttest

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/core"
)

func checkContent(s *session) error {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	body := func(contentType string, payload []byte) func(*core.Message) {
		return func(m *core.Message) { m.ContentType, m.Payload = contentType, payload }
	}
	sent := []*core.Message{
		s.message("json", body("application/json", []byte("{ \"b\":1.0,\r\n \"a\":\"\\u0000é\" }\n"))),
		s.message("binary", body("application/octet-stream", everyByte)),
		s.message("large", body("application/octet-stream", bytes.Repeat(everyByte, 400))),
		s.message("empty", body("text/plain", nil)),
		s.message("headers", func(m *core.Message) {
			m.Headers = map[string]string{"x-plain": "one", "x-punctuated": `a "b", 100%; c=d`, "x-unicode": "żółć"}
		}),
		s.message("attributes", func(m *core.Message) { m.Type, m.CorrelationID = "Geprüft", `a "b" 100%25` }),
		s.message("backdated", func(m *core.Message) { m.OccurredAt = m.OccurredAt.Add(-time.Hour) }),
		s.message("bare", func(m *core.Message) {
			m.Event = core.Event{
				ID: m.ID, Source: m.Source, Type: m.Type, Version: 1, Unordered: true,
				Payload: m.Payload, ContentType: m.ContentType, OccurredAt: m.OccurredAt,
			}
		}),
	}
	if err := s.deliver(sent); err != nil {
		return err
	}
	arrived, err := s.arrivals(sent)
	if err != nil {
		return err
	}
	for _, m := range sent {
		if err := s.compare(m, arrived[m.ID].Delivery); err != nil {
			return fmt.Errorf("message %d: %w", m.Position, err)
		}
	}
	return nil
}

func (s *session) compare(m *core.Message, got Delivery) error {
	if !s.NoPayload && !bytes.Equal(got.Payload, m.Payload) {
		return fmt.Errorf("the payload changed from %.80q (%d bytes) to %.80q (%d bytes)",
			m.Payload, len(m.Payload), got.Payload, len(got.Payload))
	}
	if s.NoHeaders {
		return nil
	}
	if got.ContentType != m.ContentType {
		return fmt.Errorf("the content type is %q, want %q", got.ContentType, m.ContentType)
	}
	want := map[string]string{}
	maps.Copy(want, m.Headers)
	if s.AttributePrefix != "" {
		for name, value := range m.Attributes {
			want[s.AttributePrefix+name] = value
		}
	}
	headers := map[string]string{}
	for name, value := range got.Headers {
		headers[strings.ToLower(name)] = value
	}
	for name, value := range want {
		if have := headers[strings.ToLower(name)]; have != value {
			return fmt.Errorf("header %s is %q, want %q", name, have, value)
		}
	}
	return nil
}

// checkOrder makes concurrent calls, each caller with keys of its own.
func checkOrder(s *session) error {
	const rounds = 8
	callers := make([][]*core.Message, min(s.traits.Concurrency, 4))
	var group errgroup.Group
	for i := range callers {
		keys := []string{fmt.Sprint("a", i), fmt.Sprint("b", i), fmt.Sprint("c", i)}
		callers[i] = s.messages(slices.Repeat(keys, rounds)...)
		perCall := len(keys)
		if s.traits.Ordered {
			perCall *= rounds / 2
		}
		group.Go(func() error {
			for batch := range slices.Chunk(callers[i], perCall) {
				if err := s.deliver(batch); err != nil {
					return err
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return s.arriveInOrder(slices.Concat(callers...))
}

func (s *session) arriveInOrder(sent []*core.Message) error {
	arrived, err := s.arrivals(sent)
	if err != nil || s.NoOrder {
		return err
	}
	latest := map[string]*core.Message{}
	for _, m := range sent {
		if earlier := latest[m.Key]; earlier != nil && arrived[m.ID].place < arrived[earlier.ID].place {
			return fmt.Errorf("out of order: message %d arrived before message %d of the same key", m.Position, earlier.Position)
		}
		latest[m.Key] = m
	}
	return nil
}
