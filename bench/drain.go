package main

func init() {
	register(scenario{name: "drain-null", targets: []target{{atLeast: 10}}, systems: systems{
		postern:       func(r *run) { r.drainPostern(backlog{events: 500_000}, discard) },
		"skip-locked": func(r *run) { r.drainSkipLocked(backlog{events: 50_000}, discard) },
		"watermill":   func(r *run) { r.drainWatermill(backlog{events: 30_000}, publisherOf(discard)) },
		"river":       func(r *run) { r.drainRiver(backlog{events: 20_000}, discard) },
	}})
}
