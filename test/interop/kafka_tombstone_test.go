package interop

import (
	"context"
	"encoding/json"
	"errors"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

func TestOnlyTombstonesHaveANullValue(t *testing.T) {
	t.Parallel()
	topic, r := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1, "cleanup.policy", "compact"), opstest.New(t)
	routes := []core.Route{{
		Name: "state", Topic: topic.Name, Transport: newProducer(t, kafka.TransportConfig{Brokers: topic.Brokers}),
		Reshape: func(m *core.Message) error {
			if m.Type == "Deleted" {
				m.ContentType, m.Payload = core.Tombstone, nil
			}
			return nil
		},
	}}
	r.Enqueue(routes, core.Event{Type: "Emptied", Key: "empty"}, core.Event{Type: "Gone", Key: "go", ContentType: core.Tombstone},
		core.Event{Type: "Deleted", AggregateID: "reshape", Payload: []byte("{}")})
	r.Inbox.Exec(`SELECT postern.enqueue('state', $1, 'Gone', '', partition_key => 'sql', content_type => $2)`, topic.Name, core.Tombstone)
	r.StartRelay(core.RelayConfig{Routes: routes})
	foreign, err := sarama.NewSyncProducer(topic.Brokers, nil)
	require.NoError(t, err)
	defer foreign.Close()
	_, _, err = foreign.SendMessage(&sarama.ProducerMessage{
		Topic: topic.Name, Key: sarama.StringEncoder("foreign"), Headers: []sarama.RecordHeader{{Key: []byte("ce_id"), Value: []byte("1")}},
	})
	require.NoError(t, err)
	want := map[string]bool{"empty": false, "go": true, "reshape": true, "sql": true, "foreign": true}

	out, err := exec.CommandContext(t.Context(), testenv.Tool(t, "kcat"), "-C", "-q", "-c", "5", "-f", "%k %S\n", "-b", topic.Brokers[0], "-t", topic.Name).Output()
	require.NoError(t, err)
	require.ElementsMatch(t, []string{"empty 0", "go -1", "reshape -1", "sql -1", "foreign -1"}, strings.Split(strings.TrimSpace(string(out)), "\n"))

	source, err := kafka.NewSource(kafka.SourceConfig{Brokers: topic.Brokers, Group: topic.Name, Topics: []string{topic.Name}})
	require.NoError(t, err)
	r.Inbox.Exec(`CREATE TABLE seen (key text, tombstone boolean)`)
	var failed atomic.Bool
	r.Inbox.Start(inbox.Config{Name: "state", DefaultSource: "other", Retry: core.RetryPolicy{Backoff: []time.Duration{time.Millisecond}}},
		func(ctx context.Context, tx pgx.Tx, e core.Event) error {
			if e.Key == "foreign" && !failed.Swap(true) {
				return core.Retryable(errors.New("so that it is read back from the table"))
			}
			_, err := tx.Exec(ctx, `INSERT INTO seen VALUES ($1, $2)`, e.Key, e.ContentType == core.Tombstone)
			return err
		}, source)
	r.Inbox.WaitCount(len(want), "seen")
	wantJSON, err := json.Marshal(want)
	require.NoError(t, err)
	require.JSONEq(t, string(wantJSON), testenv.Value[string](t, r.URL, `SELECT json_object_agg(key, tombstone)::text FROM seen`))
}
