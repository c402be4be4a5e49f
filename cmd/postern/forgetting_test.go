package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/inboxtest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestGroupResetAfterRetentionRepeatsNoEffect(t *testing.T) {
	t.Parallel()
	s, orders := newQuoteService(t, testenv.Database(t)), inboxtest.New(t)
	s.relay(s.URL)
	first := core.NewID()
	s.accept(first, "given")
	stop := s.consume(orders, inboxtest.Apply)
	orders.WaitCount(2, "effect")
	orders.WaitCount(1, "postern.retention_policy")
	stop()

	sh := shellOn(t, orders.URL)
	assert.Contains(t, sh.ok("retention"), "0 inbox rows")
	assert.Contains(t, sh.exits(1, "retention", "--inbox", "1ms"), "keeps rows for 60d")
	assert.Contains(t, sh.ok("retention --inbox 1ms --yes --reason space --actor ann"), "2 inbox rows")
	assert.Regexp(t, `retention +- +ann +2 +The policy .* Reason: space`, sh.ok("operations"))

	committed, err := s.topic.Admin.CommitOffsets(t.Context(), s.topic.Name, kadm.Offsets{s.topic.Name: {0: {Topic: s.topic.Name, LeaderEpoch: -1}}})
	require.NoError(t, err)
	require.NoError(t, committed.Error())
	s.accept("new")
	s.consume(orders, inboxtest.Apply)
	orders.WaitStatus("new", "PROCESSED")
	assert.Equal(t, []string{first, "given", "new"}, orders.Effects())
	assert.Contains(t, sh.exits(1, "reconcile"), "may be repeats")

	assert.Contains(t, sh.ok("inbox retry --consumer orders --status dead --reason hasty --yes"), "are left out")
	assert.Equal(t, 2, orders.Count(`postern.inbox_parked WHERE status = 'DEAD'`))
	sh.ok("inbox discard --consumer orders --error-code forgotten --reason reset --yes")
	assert.Contains(t, sh.ok("reconcile"), "0 findings")
}
