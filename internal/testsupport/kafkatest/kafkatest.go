// Package kafkatest makes topics for tests and reads them back.
package kafkatest

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// Topic is a topic that one test owns.
type Topic struct {
	Name    string
	Brokers []string
	Admin   *kadm.Client

	t testenv.TB
}

// NewTopic creates a topic with a name of its own. Settings alternate names and
// values, such as "max.message.bytes", "1000".
func NewTopic(t testenv.TB, brokers []string, partitions int32, settings ...string) *Topic {
	t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.DisableClientMetrics(), kgo.MetadataMinAge(50*time.Millisecond))
	testenv.Must(t, err)
	t.Cleanup(client.Close)
	topic := &Topic{Name: testenv.Name("topic"), Brokers: brokers, Admin: kadm.NewClient(client), t: t}

	configs := map[string]*string{}
	for pair := range slices.Chunk(settings, 2) {
		configs[pair[0]] = &pair[1]
	}
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	_, err = topic.Admin.CreateTopic(ctx, partitions, 1, configs, topic.Name)
	testenv.Must(t, err)
	topic.ends()
	return topic
}

// Set changes one of the topic's settings. Brokers apply it a moment later.
func (p *Topic) Set(name, value string) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	results, err := p.Admin.AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: name, Value: &value}}, p.Name)
	testenv.Must(p.t, err)
	testenv.Must(p.t, results[0].Err)
}

// Grow adds partitions, up to the given number.
func (p *Topic) Grow(partitions int) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	results, err := p.Admin.UpdatePartitions(ctx, partitions, p.Name)
	testenv.Must(p.t, cmp.Or(err, results.Error()))
	testenv.Eventually(p.t, "the new partitions", func() bool { return len(p.ends()) == partitions })
}

// Recreate deletes the topic, and makes an empty one of the same name.
func (p *Topic) Recreate(partitions int32) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	_, err := p.Admin.DeleteTopic(ctx, p.Name)
	testenv.Must(p.t, err)
	created, err := p.Admin.CreateTopic(ctx, partitions, 1, nil, p.Name)
	testenv.Must(p.t, err)
	testenv.Eventually(p.t, "the new topic", func() bool {
		topics, err := p.Admin.ListTopics(ctx, p.Name)
		return err == nil && topics[p.Name].ID == created.ID && len(p.ends()) == int(partitions) && p.Len() == 0
	})
}

// Expire deletes a partition's records before an offset, as retention does.
func (p *Topic) Expire(partition int32, before int64) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	results, err := p.Admin.DeleteRecords(ctx, kadm.Offsets{p.Name: {partition: {Topic: p.Name, Partition: partition, At: before}}})
	testenv.Must(p.t, cmp.Or(err, results.Error()))
}

// Len returns the number of records in the topic.
func (p *Topic) Len() (n int) {
	p.t.Helper()
	for _, end := range p.ends() {
		n += int(end.Offset)
	}
	return n
}

// Records returns what the topic holds, each partition's records in order. The
// topic must hold no transaction markers.
func (p *Topic) Records() []*kgo.Record {
	p.t.Helper()
	next, stop := p.Tail()
	defer stop()
	return next()
}

// Tail reads the topic in parts. Each call of next returns the records that the
// topic has gained since the last.
func (p *Topic) Tail() (next func() []*kgo.Record, stop func()) {
	p.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(p.Brokers...), kgo.ConsumeTopics(p.Name), kgo.DisableClientMetrics())
	testenv.Must(p.t, err)
	read := map[int32]int64{}
	return func() (records []*kgo.Record) {
		ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
		defer cancel()
		for partition, end := range p.ends() {
			for read[partition] < end.Offset {
				for r := range client.PollFetches(ctx).RecordsAll() {
					records, read[r.Partition] = append(records, r), r.Offset+1
				}
				testenv.Must(p.t, ctx.Err())
			}
		}
		return records
	}, client.Close
}

// ends waits until every partition has a leader, and returns the end offsets.
func (p *Topic) ends() (ends map[int32]kadm.ListedOffset) {
	p.t.Helper()
	testenv.Eventually(p.t, "the end offsets of "+p.Name, func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
		defer cancel()
		listed, err := p.Admin.ListEndOffsets(ctx, p.Name)
		ends = listed[p.Name]
		return err == nil && listed.Error() == nil && len(ends) > 0
	})
	return ends
}

// Headers returns a record's headers by name.
func Headers(r *kgo.Record) map[string]string {
	headers := make(map[string]string, len(r.Headers))
	for _, h := range r.Headers {
		headers[h.Key] = string(h.Value)
	}
	return headers
}

// IDs returns the CloudEvents id of each record.
func IDs(records []*kgo.Record) []string {
	ids := make([]string, len(records))
	for i, r := range records {
		ids[i] = Headers(r)["ce_id"]
	}
	return ids
}
