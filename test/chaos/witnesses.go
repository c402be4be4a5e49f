package main

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/internal/testsupport/kafkatest"
	"github.com/postern/postern/internal/testsupport/testenv"
)

// check reads the ledger and every witness, with bare clients and none of the
// product's code or tables.
func (w *world) check(ctx context.Context) *verdict {
	ledger := collect(ctx, w, pgx.RowToStructByPos[entry], `SELECT fingerprint, key, place, routes FROM ledger`)
	v := &verdict{events: len(ledger)}
	witnesses := []witness{
		{name: "Kafka topic", route: kafkaRoute, seen: w.inKafka()},
		{name: "RabbitMQ queue", route: rabbitRoute, seen: w.inRabbitMQ(ctx)},
		{name: "webhook endpoint", route: webhookRoute, seen: w.endpoint.arrivals()},
		{name: "Redis", route: redisRoute, seen: w.goneFromRedis(ctx), unordered: true},
	}
	for _, r := range []route{kafkaRoute, rabbitRoute, webhookRoute} {
		witnesses = append(witnesses, w.effects(ctx, r))
	}
	for _, witness := range witnesses {
		repeats := v.judge(ledger, witness)
		w.out.Printf("%-18s %8d events, %d repeats", witness.name, len(witness.seen)-repeats, repeats)
	}
	for _, key := range collect(ctx, w, pgx.RowTo[string], `SELECT key FROM command GROUP BY key HAVING count(*) > 1`) {
		if v.double++; v.double <= 3 {
			v.examples = append(v.examples, "command "+key+" ran again")
		}
	}
	for _, example := range v.examples {
		w.out.Print(example)
	}
	return v
}

func collect[T any](ctx context.Context, w *world, row pgx.RowToFunc[T], sql string, args ...any) (all []T) {
	testenv.Must(w.t, w.database.do(ctx, func(conn *pgx.Conn) (err error) {
		rows, _ := conn.Query(ctx, sql, args...)
		all, err = pgx.CollectRows(rows, row)
		return err
	}))
	return all
}

// effects is a consumer's witness. What its inbox parked as a possible repeat must
// take effect once like any other event, but has left its key's line.
func (w *world) effects(ctx context.Context, r route) witness {
	reviewed := func(repeat bool) []int64 {
		return collect(ctx, w, pgx.RowTo[int64], `SELECT DISTINCT fingerprint FROM reviewed WHERE route = $1 AND repeat = $2`, int(r), repeat)
	}
	effects := witness{
		name: routeNames[r] + " effects", route: r, once: true, setAside: reviewed(false),
		seen: collect(ctx, w, pgx.RowTo[int64], `SELECT fingerprint FROM effect WHERE route = $1 ORDER BY n`, int(r)),
	}
	w.out.Printf("%-18s parked as forgotten: %d repeats, discarded; %d first deliveries, retried",
		effects.name, len(reviewed(true)), len(effects.setAside))
	return effects
}

// inKafka also catches a key that has changed partition, since it reads the
// partitions in no common order.
func (w *world) inKafka() (seen []int64) {
	for _, r := range w.topic.Records() {
		seen = append(seen, fingerprint(kafkatest.Headers(r)["ce_id"], r.Value))
	}
	return seen
}

// inRabbitMQ empties the queue that no consumer reads.
func (w *world) inRabbitMQ(ctx context.Context) (seen []int64) {
	ch, done := w.channel()
	defer done()
	queue, err := ch.QueueDeclarePassive(w.auditQueue(), true, false, false, false, nil)
	testenv.Must(w.t, err)
	deliveries, err := ch.ConsumeWithContext(ctx, queue.Name, "", true, false, false, false, nil)
	testenv.Must(w.t, err)
	for len(seen) < queue.Messages {
		select {
		case d, open := <-deliveries:
			if !open {
				w.t.Fatalf("RabbitMQ hung up after %d of %d messages", len(seen), queue.Messages)
			}
			seen = append(seen, fingerprint(d.MessageId, d.Body))
		case <-time.After(testenv.Patience):
			w.t.Fatalf("RabbitMQ sent %d of %d messages", len(seen), queue.Messages)
		}
	}
	return seen
}

// goneFromRedis returns the events whose cache key was set and is there no more.
func (w *world) goneFromRedis(ctx context.Context) (seen []int64) {
	client := redis.NewClient(&redis.Options{Addr: w.redis.Addr, ReadTimeout: testenv.Patience})
	defer client.Close()
	planted, err := client.LRange(ctx, plantedList, 0, -1).Result()
	testenv.Must(w.t, err)
	if len(planted) == 0 {
		return nil
	}
	values, err := client.MGet(ctx, planted...).Result()
	testenv.Must(w.t, err)
	for i, value := range values {
		if value == nil {
			fingerprint, err := strconv.ParseInt(planted[i], 10, 64)
			testenv.Must(w.t, err)
			seen = append(seen, fingerprint)
		}
	}
	return seen
}
