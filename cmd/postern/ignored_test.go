package main

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestFlagThatWouldBeIgnoredIsRefused(t *testing.T) {
	t.Parallel()
	sh := shellOn(t, testenv.Database(t))
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	web, kafka := server.Listener.Addr().String(), "kafka://"+testenv.KafkaBrokers(t)[0]
	for _, test := range [][2]string{
		{"migrate --statement-timeout 1m", "--statement-timeout belongs to reports"},
		{"debezium start q --reason why --statement-timeout 1m", "--statement-timeout belongs to reports"},
		{"relay --statement-timeout 1m --route q=" + kafka, "use --publish-timeout"},
		{"relay --publish-timeout 1m --route q=camunda+http://" + web, "--publish-timeout belongs"},
		{"relay --route q=camunda+http://me:pw@" + web + "#token=t", "both a user and the option token"},
		{"relay --route q=http://" + web + "#concurrency=1&concurrency=2", "repeated"},
		{"relay --route q=" + kafka + "?tls=false&cacertfile=ca.pem", "the option tls is false"},
		{"reconcile --max-gaps 0", "--max-gaps must be more than 0"},
		{"reconcile --max-duplicates 0", "--max-duplicates must be more than 0"},
		{"list --since 1h --since 2h", "already has one"},
	} {
		assert.Contains(t, sh.exits(2, strings.Fields(test[0])...), test[1])
	}
}
