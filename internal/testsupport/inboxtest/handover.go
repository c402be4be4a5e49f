package inboxtest

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/testenv/proxy"
)

func oneInstanceLosesItsDatabase(t *testing.T, b Broker) {
	const n = 40
	db, address := New(t), b.filled(t, Message("first", "a"))
	network, url := proxy.ForURL(t, db.URL)
	Start(t, inbox.Pgx(Pool(t, url, 2)), inbox.Config{}, Apply, b.source(t, address, group))
	db.WaitCount(1, "effect")

	network.Cut()
	cut := time.Now()
	messages := make([]inbox.Message, n)
	for i := range messages {
		messages[i] = Message(fmt.Sprint(i), fmt.Sprint(i))
	}
	b.Publish(t, address, messages...)
	_, stopOther := db.Start(inbox.Config{}, Apply, b.source(t, address, group))
	db.WaitCount(1+n, "effect")
	t.Log("handed over after", time.Since(cut))

	stopOther()
	network.Restore()
	b.Publish(t, address, Message("last", "a"))
	db.WaitStatus("last", "PROCESSED")
	assert.Len(t, db.Effects(), n+2)
}
