package main

import (
	"testing"

	"github.com/postern/postern/inbox"
	"github.com/postern/postern/internal/testsupport/opstest"
)

func TestRelayDeliversToALocalConsumer(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	r.Consume(inbox.Config{Name: "Orders"})
	r.Put("orders", "a1")
	sh := shellOn(t, r.URL)
	sh.exits(2, "relay", "--route", "orders=local:")
	_, stop := sh.start("relay", "--route", "orders=LOCAL:Orders#rate=100")
	r.Inbox.WaitStatus("a1", "PROCESSED")
	stop()
}
