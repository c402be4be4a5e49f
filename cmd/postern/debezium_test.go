package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/outboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/debezium"
)

func TestDebeziumRunbook(t *testing.T) {
	t.Parallel()
	o := outboxtest.At(t, testenv.StartPostgres(t, "fsync = off").URL)
	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	routes := []core.Route{{Name: "quotes", Topic: topic.Name}}
	command := func(wantStatus int, args ...string) (stdout, stderr string) {
		t.Helper()
		var out, notes strings.Builder
		a := &app{stdout: &out, stderr: &notes, getenv: func(string) string { return "" }}
		require.Equal(t, wantStatus, a.run(t.Context(), append([]string{"debezium", "--database-url", o.URL}, args...)), notes.String())
		return out.String(), notes.String()
	}
	serve := func() *daemon {
		return startDaemon(t, o.URL, "relay", "--route", "quotes=debezium+kafka://"+topic.Brokers[0])
	}
	before := o.Enqueue(routes, core.Event{Type: "Before"})[0]
	relay := serve()

	command(2, "start", "quotes")
	command(2, "start", "quotes", "--reason", "test", "--set", "snapshot.mode=initial")
	_, notes := command(2, "start", "quotes", "--reason", "test", "--set", "hunter2")
	require.NotContains(t, notes, "hunter2")
	command(1, "start", "qoutes", "--reason", "test")
	command(1, "config", "quotes")
	out, _ := command(0, "status", "--json")
	require.JSONEq(t, "[]", out)

	const settings = "database.password=${file:/run/db:a,b=c}"
	printed, _ := command(0, "start", "quotes", "--reason", "test", "--set", settings)
	var connector debezium.Connector
	require.NoError(t, json.Unmarshal([]byte(printed), &connector))
	require.Equal(t, "${file:/run/db:a,b=c}", connector.Config["database.password"])
	require.Equal(t, "PUBLISHED", o.Status(before))
	out, _ = command(0, "config", "quotes", "--set", settings)
	require.Equal(t, printed, out)
	out, _ = command(0, "status")
	require.Regexp(t, `quotes +active +`+connector.Name+` +inactive`, out)

	relay.stop() // It would go on sending for up to a second.
	waiting := o.Enqueue(routes, core.Event{Type: "Waiting"})[0]
	serve().await(`(no connector is reading slot)`)
	command(0, "stop", "quotes", "--reason", "test")
	o.WaitStatus(waiting, "PUBLISHED")
	require.Equal(t, []string{before, waiting}, kafkatest.IDs(topic.Records()))
}
