package main

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestLossIsReportedUntilDismissedAndItsReplayMendsIt(t *testing.T) {
	t.Parallel()
	s, orders := newQuoteService(t, testenv.Database(t)), inboxtest.New(t)
	s.relay(s.URL)
	s.accept("seen")
	stop := s.consume(orders, inboxtest.Apply)
	orders.WaitCount(1, "effect")
	stop()
	s.accept("lost1", "lost2", "kept")
	s.WaitStatus("kept", "PUBLISHED")
	s.topic.Expire(0, 3)
	s.consume(orders, inboxtest.Apply)
	orders.WaitCount(2, "effect")

	producer, consumer := shellOn(t, s.URL), shellOn(t, orders.URL)
	report := consumer.exits(1, "reconcile")
	assert.Regexp(t, `lost_messages: .*topic "`+s.topic.Name+`", partition 0, offsets 1 to 2, sent between \S+ and \S+`, report)
	assert.Regexp(t, `(?s) lost .*a broker has dropped messages`, consumer.ok("status"))
	commands := regexp.MustCompile("`postern ([^`]+)`").FindAllStringSubmatch(report, -1)
	require.Len(t, commands, 2)
	producer.ok(commands[0][1] + " --yes")
	orders.WaitCount(4, "effect")
	assert.Equal(t, []string{"seen", "kept", "lost1", "lost2"}, orders.Effects())

	consumer.ok(commands[1][1] + " --dry-run")
	consumer.exits(1, "reconcile")
	assert.Contains(t, consumer.ok(commands[1][1]), "2 events")
	assert.Contains(t, consumer.ok("reconcile"), "0 findings")
	assert.NotContains(t, consumer.ok("status"), "lost")
	assert.Contains(t, consumer.ok("operations"), "dismiss-loss")
	assert.Contains(t, consumer.exits(1, "inbox", "dismiss-loss", "1", "--reason", "again"), "there is no loss 1")
	consumer.exits(2, "inbox", "dismiss-loss", "first", "--reason", "why")
}
