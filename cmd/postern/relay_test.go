package main

import (
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/redis/go-redis/v9"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/camundatest"
	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/opstest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
)

const awkwardPassword = "hunter2 /@:#?%+&=é"

func TestRelayDeliversToEveryKindOfURL(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	enqueue := func(route, topic, payload string) {
		r.Inbox.Exec(`SELECT postern.enqueue($1, $2, 'Changed', convert_to($3, 'UTF8'), id => $1)`, route, topic, payload)
	}

	topic := kafkatest.NewTopic(t, testenv.KafkaBrokers(t), 1)
	enqueue("kafka", topic.Name, "{}")

	certificate := testenv.NewCertificate(t)
	secured, err := kfake.NewCluster(kfake.NumBrokers(2), kfake.TLS(certificate.Server), kfake.AllowAutoTopicCreation(),
		kfake.EnableSASL(), kfake.Superuser("SCRAM-SHA-512", "relay", awkwardPassword))
	require.NoError(t, err)
	t.Cleanup(secured.Close)
	enqueue("secured", "made-on-demand", "{}")

	rabbit, err := amqp.Dial(testenv.AMQPURL(t))
	require.NoError(t, err)
	t.Cleanup(func() { rabbit.Close() })
	channel, err := rabbit.Channel()
	require.NoError(t, err)
	queue, err := channel.QueueDeclare(testenv.Name("cli"), false, false, true, false, nil)
	require.NoError(t, err)
	enqueue("amqp", queue.Name, "{}")

	options, err := redis.ParseURL(testenv.RedisURL(t))
	require.NoError(t, err)
	rdb, key := redis.NewClient(options), testenv.Name("cli")
	t.Cleanup(func() { rdb.Close() })
	require.NoError(t, rdb.Set(t.Context(), key, "stale", testenv.Patience).Err())
	enqueue("redis", "cache", `["`+key+`"]`)

	secret := "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\xfb\xef\xff", 8)))
	verifier, err := standardwebhooks.NewWebhook(secret)
	require.NoError(t, err)
	var hooks atomic.Int32
	partner := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		assert.NoError(t, err)
		assert.NoError(t, verifier.Verify(body, req.Header))
		assert.Equal(t, "/hook?a=1,2 Bearer t0ken", req.RequestURI+" "+req.Header.Get("Authorization"))
		hooks.Add(1)
	}))
	t.Cleanup(partner.Close)
	enqueue("webhook", "partner", "{}")
	enqueue("pasted", "partner", "{}")

	engine, process := camundatest.Shared(t), testenv.Name("cli")
	engine.Deploy("", camundatest.Receiving(process))
	commands, err := workflow.NewWriter(workflow.WriterConfig{Source: "test", Route: "camunda"})
	require.NoError(t, err)
	require.NoError(t, pgx.BeginFunc(t.Context(), r.Pool, func(tx pgx.Tx) error {
		_, err := commands.Start(t.Context(), core.Pgx(tx), workflow.Start{Process: process, BusinessKey: "order-1"})
		return err
	}))

	sh := shellOn(t, r.URL)
	sh.env["PASSWORD"], sh.env["REDIS_URL"], sh.env["POSTERN_WEBHOOK_SECRET"] = awkwardPassword, testenv.RedisURL(t)+"\n", secret
	out, stop := sh.start("relay", "--log-level", "DEBUG",
		"--route", "kafka=KAFKA://"+strings.Join(testenv.KafkaBrokers(t), ","),
		"--route", "secured=kafka://relay:${PASSWORD}@"+strings.Join(secured.ListenAddrs(), ",")+
			"?sasl=SCRAM-SHA-512&create-topics=true&cacertfile="+url.QueryEscape(certificate.CertFile),
		"--route", "amqp="+testenv.AMQPURL(t)+"?exchange=",
		"--route", "redis=${REDIS_URL}",
		"--route", "webhook="+partner.URL+"/hook?a=1,2#token=t0ken",
		"--route", "pasted="+partner.URL+"/hook?a=1,2#token=t0ken&secret="+secret,
		"--route", "camunda=camunda+"+testenv.CamundaURL(t)+"#token=t0ken")
	r.Inbox.WaitCount(7, "postern.outbox_event WHERE status = 'PUBLISHED'")
	stop()

	assert.Equal(t, []string{"kafka"}, kafkatest.IDs(topic.Records()))
	message, _, err := channel.Get(queue.Name, true)
	require.NoError(t, err)
	assert.Equal(t, "amqp", message.MessageId)
	assert.Zero(t, rdb.Exists(t.Context(), key).Val())
	assert.EqualValues(t, 2, hooks.Load())
	assert.Len(t, engine.Instances(process), 1)
	assert.NotRegexp(t, "hunter2|t0ken|whsec_", out.String())
}

func TestRelayTakesOverAFormerName(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	arrived := make(chan string, 10)
	partner := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) { arrived <- req.Header.Get("ce-id") }))
	t.Cleanup(partner.Close)
	r.Put("old", "a1")
	r.Put("new", "a2")
	r.Put("old", "a3")
	sh, route := shellOn(t, r.URL), "new="+partner.URL
	for _, wrong := range []string{"old", "old=new", "new=", "new=new"} {
		sh.exits(2, "relay", "--route", route, "--formerly", wrong)
	}
	_, stop := sh.start("relay", "--route", route, "--formerly", "new = old\r")
	r.Inbox.WaitCount(3, "postern.outbox_event WHERE route = 'new' AND status = 'PUBLISHED'")
	stop()
	assert.Equal(t, []string{"a1", "a2", "a3"}, []string{<-arrived, <-arrived, <-arrived})
}

func TestRelayKeepsSecretsOutOfLogsAndStoredErrors(t *testing.T) {
	t.Parallel()
	r := opstest.New(t)
	gone := httptest.NewServer(http.NotFoundHandler())
	gone.Close()
	sh := shellOn(t, r.URL)
	sh.env["PASSWORD"] = awkwardPassword
	for i, form := range []string{"kafka://%s?sasl=plain", "amqp://%s", "redis://%s", "http://%s/hunter2?key=hunter2"} {
		route := fmt.Sprint("r", i)
		sh.env["POSTERN_ROUTES"] += route + "=" + fmt.Sprintf(form, "me:${PASSWORD}@"+gone.Listener.Addr().String()) + "\r\n"
		r.Inbox.Exec(`SELECT postern.enqueue($1, 't', 'Changed', '["key"]')`, route)
	}
	out, stop := sh.start("relay", "--json", "--publish-timeout", "1s")
	r.Inbox.WaitCount(4, "postern.outbox_route WHERE outage IS NOT NULL")
	assert.NotContains(t, sh.ok("status"), "hunter2")
	stop()
	assert.NotContains(t, out.String(), "hunter2")
}

func TestBadRoutesAreRefusedWithoutQuotingThem(t *testing.T) {
	t.Parallel()
	for route, want := range map[string]string{
		"amqp://me:hunter2@127.0.0.1/?a=b":               "NAME=URL",
		"a=ftp://me:hunter2@127.0.0.1":                   "must start with",
		"a=hunter2":                                      "must start with",
		"a=kafka://me:hunter2@127.0.0.1:1":               "sasl",
		"a=kafka://127.0.0.1:1?password=hunter2":         "the options are",
		"a=kafka://127.0.0.1:1/hunter2":                  "no path",
		"a=kafka://127.0.0.1:1?tls=hunter2":              "true or false",
		"a=kafka://me:1/hunter2@127.0.0.1:1":             "percent-encode",
		"a=amqp://me:hunter2%zz@127.0.0.1":               "malformed",
		"a=redis://me:hunter2%zz@127.0.0.1":              "URL",
		"a=redis://me:1/hunter2@127.0.0.1":               "URL",
		"a=http://me:1#hunter2@127.0.0.1":                "percent-encode",
		"a=http://127.0.0.1:1#secret=hunter2":            "Secret",
		"a=camunda+http://me:hunter2%zz@127.0.0.1":       "malformed",
		"a=camunda+http://127.0.0.1:1#concurrency=a-lot": "whole number",
		"a=amqp://me:${UNSET}@127.0.0.1":                 "UNSET is not set",
	} {
		out := shellOn(t, "postgres://127.0.0.1:1/none").exits(2, "relay", "--route", route)
		assert.Contains(t, out, want)
		assert.NotContains(t, out, "hunter2")
	}
	sh := shellOn(t, "postgres://127.0.0.1:1/none")
	assert.Contains(t, sh.exits(2, "relay"), "--route")
	assert.Contains(t, sh.exits(2, "relay", "--route", "a=http://127.0.0.1:1", "--route", "a=http://127.0.0.1:1"), "twice")
}
