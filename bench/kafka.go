package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/kafkawire"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/transports/kafka"
)

const (
	topicPartitions = 6
	kfakeVariable   = "POSTERN_BENCH_KFAKE"
)

// cluster is a Kafka cluster that has benchTopic, as one run sees it.
type cluster struct {
	r       *run
	brokers []string
	options []kgo.Opt
	admin   *kadm.Client
	// start is where the topic ended when the run began.
	start kadm.ListedOffsets
}

// realKafka returns the shared broker.
func realKafka(r *run) *cluster {
	brokers := testenv.KafkaBrokers(r)
	once(r, "topic", func(r *run) bool {
		admin := kadm.NewClient(r.kafkaClient(kgo.SeedBrokers(brokers...)))
		_, err := admin.CreateTopics(r.ctx, topicPartitions, 1, nil, benchTopic) // It may exist already.
		r.must(err)
		r.Cleanup(func() { _, _ = admin.DeleteTopic(context.Background(), benchTopic) })
		testenv.Eventually(r, "the topic's leaders", func() bool {
			ends, err := admin.ListEndOffsets(r.ctx, benchTopic)
			return err == nil && ends.Error() == nil && len(ends[benchTopic]) > 0
		})
		return true
	})
	return newCluster(r, brokers)
}

// fakeKafka starts kfake in a process of its own, so that its memory and its
// garbage collection do not count as a system's.
func fakeKafka(r *run) *cluster {
	self, err := os.Executable()
	r.must(err)
	cmd := exec.CommandContext(r.ctx, self)
	cmd.Env, cmd.Stderr = append(os.Environ(), kfakeVariable+"=1"), os.Stderr
	_, err = cmd.StdinPipe()
	r.must(err)
	out, err := cmd.StdoutPipe()
	r.must(err)
	r.must(cmd.Start())
	r.Cleanup(func() { _ = cmd.Wait() }) // The end of the run kills it.
	addr, err := bufio.NewReader(out).ReadString('\n')
	r.must(err)
	return newCluster(r, strings.Fields(addr))
}

// serveKfake prints its address, and serves until its parent has gone.
func serveKfake() error {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(topicPartitions, benchTopic))
	if err != nil {
		return err
	}
	defer fake.Close()
	fmt.Println(fake.ListenAddrs()[0])
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func newCluster(r *run, brokers []string) *cluster {
	c := &cluster{r: r, brokers: brokers, admin: kadm.NewClient(r.kafkaClient(kgo.SeedBrokers(brokers...)))}
	c.start = c.ends()
	if r.distance > 0 {
		// A broker advertises its own address, so only the dialer can take the detour.
		addr := r.reachAddr(brokers[0])
		c.options = append(c.options, kgo.Dialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, addr)
		}))
	}
	return c
}

func (r *run) kafkaClient(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(options, kgo.DisableClientMetrics())...)
	r.must(err)
	r.Cleanup(client.Close)
	return client
}

func (c *cluster) ends() kadm.ListedOffsets {
	ends, err := c.admin.ListEndOffsets(c.r.ctx, benchTopic)
	c.r.must(err)
	c.r.must(ends.Error())
	return ends
}

// producer returns Postern's transport. The peers that send batches use it too,
// so their client settings and headers are ours.
func (c *cluster) producer() core.Transport {
	producer, err := kafka.NewTransport(kafka.TransportConfig{Brokers: c.brokers, Options: c.options})
	c.r.must(err)
	c.r.Cleanup(func() { _ = producer.Close() })
	return producer
}

// client returns a plain client. Like our producer it keeps franz-go's defaults
// of idempotence, acknowledgement by all replicas, and compression.
func (c *cluster) client() *kgo.Client {
	return c.r.kafkaClient(append(c.options, kgo.SeedBrokers(c.brokers...))...)
}

// sharedClient returns a transport for River, whose thousands of workers send a
// record each: one client gathers them into batches.
func (c *cluster) sharedClient() core.Transport {
	client := c.client()
	encoders := sync.Pool{New: func() any { return new(kafkawire.Encoder) }}
	return core.TransportFunc(func(ctx context.Context, batch []*core.Message) []error {
		encoder := encoders.Get().(*kafkawire.Encoder)
		defer encoders.Put(encoder)
		// ProduceSync would cut the linger short, and so the batches.
		var outcome kgo.FirstErrPromise
		client.Produce(ctx, &encoder.Encode(batch)[0], outcome.Promise())
		return []error{outcome.Err()}
	})
}

// sendFromMemory measures the client alone, on records that are ready to go.
func (c *cluster) sendFromMemory(b backlog) {
	r, client := c.r, c.client()
	b.events = r.size(b.events)
	records := new(kafkawire.Encoder).Encode(b.messages())
	r.must(client.Ping(r.ctx))
	r.timed(len(records), func() {
		var outcome kgo.FirstErrPromise
		for i := range records {
			client.Produce(r.ctx, &records[i], outcome.Promise())
		}
		r.must(client.Flush(r.ctx))
		r.must(outcome.Err())
	})
}

// expectCount fails the run unless the topic has gained at least n records.
func (c *cluster) expectCount(n int) {
	var gained int64
	c.ends().Each(func(end kadm.ListedOffset) { gained += end.Offset - c.start[benchTopic][end.Partition].Offset })
	if gained < int64(n) {
		c.r.Fatalf("%d events were acknowledged, but the topic gained %d", n, gained)
	}
}

// consume passes on the id and payload of each record sent since the run began.
func (c *cluster) consume(arrived func(id string, payload []byte)) {
	client := c.r.kafkaClient(kgo.SeedBrokers(c.brokers...), kgo.FetchMaxBytes(8<<20), kgo.ConsumePartitions(c.start.Offsets().KOffsets()))
	c.r.background(func(ctx context.Context) error {
		for {
			fetches := client.PollFetches(ctx)
			if err := fetches.Err(); err != nil {
				return err
			}
			for record := range fetches.RecordsAll() {
				for _, h := range record.Headers {
					if h.Key == "ce_id" {
						arrived(string(h.Value), record.Value)
					}
				}
			}
		}
	})
}

// expectInOrder reads the topic back.
func (c *cluster) expectInOrder(b backlog) {
	t := newTally(b, true)
	c.consume(t.arrived)
	t.wait(c.r)
}
