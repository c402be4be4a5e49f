package main

import (
	"fmt"

	"github.com/postern/postern/core"
)

// Each tenant is a lane, so these show what lanes cost a healthy route.
func init() {
	const one = "drain-kfake/1-tenant"
	n := sizes{postern: standard.events}
	register(scenario{name: one, systems: kafkaDrains(fakeKafka, standard.among(1), n)})
	register(scenario{name: "drain-kfake/10000-tenants", targets: []target{{atLeast: 0.95, baseline: one}},
		systems: kafkaDrains(fakeKafka, standard.among(10_000), n)})
}

// among returns the backlog with its keys shared among that many tenants.
func (b backlog) among(tenants int) backlog {
	b.name = fmt.Sprint(tenants, " tenants")
	b.edit = func(i int, m *core.Message) { m.Tenant = fmt.Sprintf("t%04d", b.key(i)%tenants) }
	return b
}
