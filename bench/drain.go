package main

import "time"

// standard is the backlog that most of Postern's drains share.
var standard = backlog{events: 400_000}

// sizes gives each system a second or two of work.
type sizes struct{ postern, skipLocked, river, watermill int }

func init() {
	register(scenario{name: "drain-null", targets: []target{{atLeast: 7}},
		systems: nullDrains(standard, sizes{standard.events, 80_000, 20_000, 30_000})})

	register(scenario{name: "drain-kfake", targets: []target{{atLeast: 5}},
		systems: kafkaDrains(fakeKafka, standard, sizes{standard.events, 60_000, 15_000, 4000})})
	register(scenario{name: "drain-kfake/50-keys", targets: []target{{atLeast: 4}},
		systems: kafkaDrains(fakeKafka, backlog{keys: 50}, sizes{200_000, 40_000, 12_000, 3000})})
	register(scenario{name: "drain-kfake/1-key", targets: []target{{atLeast: 1}},
		systems: kafkaDrains(fakeKafka, backlog{keys: 1}, sizes{150_000, 40_000, 12_000, 3000})})

	register(scenario{name: "drain-kafka", servers: []string{"kafka"}, targets: []target{{atLeast: 4}},
		systems: kafkaDrains(warmKafka, standard, sizes{standard.events, 60_000, 15_000, 2000})})
	register(scenario{name: "drain-kafka", systems: systems{
		bareClient: func(r *run) { warmKafka(r).sendFromMemory(standard.of(300_000)) },
	}})
}

// nullDrains returns the systems that have a size, each draining b into nothing.
func nullDrains(b backlog, n sizes) systems {
	return n.only(systems{
		postern:       func(r *run) { r.drainPostern(b.of(n.postern), discard) },
		"skip-locked": func(r *run) { r.drainSkipLocked(b.of(n.skipLocked), discard) },
		"river":       func(r *run) { r.drainRiver(b.of(n.river), discard) },
		"watermill":   func(r *run) { r.drainWatermill(b.of(n.watermill), publisherOf(discard)) },
	})
}

// kafkaDrains returns the systems that have a size, each draining b into Kafka.
func kafkaDrains(open func(*run) *cluster, b backlog, n sizes) systems {
	checked := func(events int, drain func(*run, backlog, *cluster)) func(*run) {
		return func(r *run) {
			c := open(r)
			drain(r, b.of(events), c)
			c.expectCount(r.size(events))
		}
	}
	return n.only(systems{
		postern: checked(n.postern, func(r *run, b backlog, c *cluster) {
			r.drainPostern(b, c.producer())
			if r.first {
				c.expectInOrder(b.of(r.size(b.events)))
			}
		}),
		"skip-locked": checked(n.skipLocked, func(r *run, b backlog, c *cluster) { r.drainSkipLocked(b, c.producer()) }),
		"river":       checked(n.river, func(r *run, b backlog, c *cluster) { r.drainRiver(b, c.sharedClient()) }),
		"watermill":   checked(n.watermill, func(r *run, b backlog, c *cluster) { r.drainWatermill(b, publisherOf(c.producer())) }),
	})
}

func (n sizes) only(all systems) systems {
	for system, events := range map[string]int{"skip-locked": n.skipLocked, "river": n.river, "watermill": n.watermill} {
		if events == 0 {
			delete(all, system)
		}
	}
	return all
}

// warmKafka returns the real broker once its JVM has compiled the paths that
// large and small requests take.
func warmKafka(r *run) *cluster {
	once(r, "warm broker", func(r *run) bool {
		c := realKafka(r)
		producer, batch := c.producer(), standard.of(1000).messages()
		for _, size := range []int{1, len(batch)} {
			for end := time.Now().Add(r.duration(3 * time.Second)); time.Now().Before(end); {
				r.must(producer.Publish(r.ctx, batch[:size])[0])
			}
		}
		return true
	})
	return realKafka(r)
}
