package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
)

func TestTallyAcceptsOnlyTheWholeBacklogInOrder(t *testing.T) {
	b := backlog{events: 3, keys: 1}
	for _, test := range []struct {
		name     string
		arrivals []int
		done     bool
		problem  string
	}{
		{"whole", []int{0, 1, 2}, true, ""},
		{"with duplicates", []int{0, 1, 0, 1, 2}, true, ""},
		{"a duplicate makes up for no loss", []int{0, 1, 1}, false, ""},
		{"out of order", []int{1, 0, 2}, true, "event 0 arrived after event 1"},
		{"invented", []int{0, 3}, true, "never enqueued"},
	} {
		t.Run(test.name, func(t *testing.T) {
			tally := newTally(b, true)
			for _, i := range test.arrivals {
				tally.watch(discard).Publish(t.Context(), []*core.Message{b.message(i)})
			}
			assert.Equal(t, test.done, !tally.ended.IsZero())
			if test.problem == "" {
				assert.NoError(t, tally.err)
			} else {
				assert.ErrorContains(t, tally.err, test.problem)
			}
		})
	}
}

func TestTallyIgnoresWhatWasRefused(t *testing.T) {
	b := backlog{events: 1}
	tally := newTally(b, true)
	refuse := core.TransportFunc(func(context.Context, []*core.Message) []error { return []error{errors.New("no")} })
	tally.watch(refuse).Publish(t.Context(), b.messages())
	assert.Zero(t, tally.count)
}

func TestBacklogHasItsShape(t *testing.T) {
	for _, b := range []backlog{{events: 2000, keys: 50}, {events: 2000, keys: 50, payload: 16, skewed: true}} {
		perKey := map[int]int{}
		for i, m := range b.messages() {
			require.Len(t, m.Payload, b.payloadSize())
			require.True(t, json.Valid(m.Payload))
			require.Equal(t, i, eventNumber(m.ID))
			require.Less(t, b.key(i), b.keys)
			perKey[b.key(i)]++
		}
		assert.Greater(t, len(perKey), 45)
		assert.Equal(t, b.skewed, perKey[0] > b.events/10)
	}
}

func TestPeersSendTheSameMessage(t *testing.T) {
	want := standard.message(7)
	job := jobOf(want)
	assert.Equal(t, want.Event, job.message().Event)

	var got core.Event
	keep := core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		got = batch[0].Event
		return discard(ctx, batch)
	})
	require.NoError(t, publisherOf(keep).Publish(want.Topic, watermillMessage(&want.Event)))
	assert.Equal(t, want.Event, got)
}

func TestChoose(t *testing.T) {
	for pattern, want := range map[string][]string{
		"drain-kfake":       {"drain-kfake", "drain-kfake/1-key", "drain-kfake/1-tenant", "drain-kfake/10000-tenants", "drain-kfake/50-keys"},
		"drain-kfake.":      {"drain-kfake"},
		"drain-kfake/1-key": {"drain-kfake/1-key"},
		"drain-k":           nil,
	} {
		chosen, err := choose([]string{pattern}, nil)
		var names []string
		for _, s := range chosen {
			names = append(names, s.name)
		}
		assert.Equal(t, want, names)
		assert.Equal(t, want == nil, err != nil)
	}
}

func TestMediansMergeIntoEarlierResults(t *testing.T) {
	file := filepath.Join(t.TempDir(), "out", "results.json")
	require.NoError(t, mergeResults(file, []row{{"a", "river", 1, "ms"}, {"a", postern, 2, "ms"}}))
	require.NoError(t, mergeResults(file, medians([]row{{"a", postern, 9, "ms"}, {"a", postern, 3, "ms"}, {"a", postern, 4, "ms"}})))
	rows, err := readResults(file)
	require.NoError(t, err)
	assert.Equal(t, []row{{"a", postern, 4, "ms"}, {"a", "river", 1, "ms"}}, rows)
}

func TestReportJudgesAgainstTheBestPeer(t *testing.T) {
	dir := t.TempDir()
	results, page := filepath.Join(dir, "results.json"), filepath.Join(dir, "page.md")
	require.NoError(t, mergeResults(results, []row{
		{"drain-kafka", postern, 123_456, "events/s"}, {"drain-kafka", bareClient, 900_000, "events/s"},
		{"drain-kafka", "river", 1000, "events/s"}, {"drain-kafka", "skip-locked", 30_000, "events/s"},
		{"latency", postern, 3, "ms"}, {"latency", "river", 2, "ms"}, {"latency", "watermill", 8, "ms"},
	}))
	require.NoError(t, os.WriteFile(page, []byte("before\n"+reportStart+"stale\n"+reportEnd+"after\n"), 0o600))
	require.NoError(t, writeReport(results, page))

	text, err := os.ReadFile(page)
	require.NoError(t, err)
	assert.Contains(t, string(text), "| drain-kafka | postern | 123,000 events/s | skip-locked: 30,000 | 4.12x | ≥ 4x | yes |")
	assert.Contains(t, string(text), "| latency | postern | 3 ms | river: 2 | 1.5x | ≤ 1x | NO |")
	assert.Regexp(t, `(?s)^before\n.*after\n$`, string(text))
	assert.NotContains(t, string(text), "stale")
	assert.FileExists(t, filepath.Join(dir, "page.svg"))
}
