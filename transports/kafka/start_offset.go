package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"strings"
	"time"

	"github.com/postern/postern/inbox"
)

// clockSlack is how far a producer's clock may be ahead of the source's.
const clockSlack = time.Minute

// firstRuns returns a function that says since when the group has wanted a topic.
// A topic that does not exist yet takes no commit, so the consumer's database keeps
// that time. It fails only if ctx ends.
func firstRuns(ctx context.Context, config groupConfig) (func(topic string) time.Time, error) {
	now, custody := time.Now(), inbox.CustodyOf(ctx)
	if custody == nil || !config.startsAtEnd() {
		return func(string) time.Time { return now }, nil
	}
	entry := func(topic string) string {
		if config.patterns {
			return strings.Join(config.topics, "|")
		}
		return topic
	}
	since := map[string]time.Time{}
	for _, topic := range config.topics {
		marks, err := custody.Bookmarks(ctx, "kafka-first-run/"+config.group, entry(topic), inbox.Bookmark{Topic: entry(topic), SentAt: now})
		if err != nil {
			return nil, err
		}
		for _, b := range marks {
			since[entry(topic)] = b.SentAt
		}
	}
	return func(topic string) time.Time { return cmp.Or(since[entry(topic)], now) }, nil
}

// configuredStarts works out kgo.ConsumeStartOffset, which franz-go would do
// without saying the result.
func (m *member) configuredStarts(ctx context.Context, topic string, oldest map[int32]int64) (map[int32]int64, error) {
	var spec struct {
		At, Relative int64
		Lookback     string
	}
	text, err := json.Marshal(m.config.start) // Its fields are private.
	if err := cmp.Or(err, json.Unmarshal(text, &spec)); err != nil {
		return nil, err
	}
	ends, err := listed(m.admin.ListCommittedOffsets(ctx, topic))
	if err != nil {
		return nil, err
	}
	starts := maps.Clone(oldest)
	switch start := m.config.start; {
	case spec.Lookback != "":
		starts, err = m.lookBack(ctx, topic, spec.Lookback)
	case start == start.AfterMilli(spec.At):
		starts, err = listed(m.admin.ListOffsetsAfterMilli(ctx, spec.At, topic))
	case m.config.startsAtEnd():
		starts, err = m.endsAtFirstRun(ctx, topic, ends)
	case spec.At >= 0:
		for number := range starts {
			starts[number] = spec.At
		}
	}
	bounded := make(map[int32]int64, len(oldest))
	for number, first := range oldest {
		bounded[number] = max(first, min(starts[number]+spec.Relative, ends[number]))
	}
	return bounded, err
}

// endsAtFirstRun returns the ends as they were when the source first ran: joining takes
// time, and the topic may have been made since.
func (m *member) endsAtFirstRun(ctx context.Context, topic string, ends map[int32]int64) (map[int32]int64, error) {
	list, err := m.admin.ListOffsetsAfterMilli(ctx, m.began(topic).UnixMilli()+1, topic)
	starts, err := listed(list, err)
	for number, first := range list[topic] {
		// A record that is dated ahead says nothing of when those after it came.
		if time.Until(time.UnixMilli(first.Timestamp)) > clockSlack {
			starts[number] = ends[number]
		}
	}
	return starts, err
}

// lookBack returns the offsets that lie a duration before each partition's newest record.
func (m *member) lookBack(ctx context.Context, topic, duration string) (map[int32]int64, error) {
	back, parseErr := time.ParseDuration(duration)
	newest, err := m.admin.ListMaxTimestampOffsets(ctx, topic)
	if err := cmp.Or(parseErr, err, newest.Error()); err != nil {
		return nil, err
	}
	starts := map[int32]int64{}
	for number, record := range newest[topic] {
		after, err := listed(m.admin.ListOffsetsAfterMilli(ctx, max(record.Timestamp-back.Milliseconds(), 0), topic))
		if err != nil {
			return nil, err
		}
		starts[number] = after[number]
	}
	return starts, nil
}
