package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// The systems that several scenarios share.
const (
	postern    = "postern"
	bareClient = "bare-client"
)

// scenario is one job, done by each of several systems.
type scenario struct {
	// name is "scenario" or "scenario/variant".
	name string
	// servers are those needed besides PostgreSQL, as scripts/services names them.
	servers []string
	systems systems
	targets []target
}

// systems maps a system's name to one run of it, which reports its figures.
type systems map[string]func(*run)

// target is a bound on a figure. By default it bounds the ratio of Postern's
// main figure to the best peer's.
type target struct {
	// measure picks another of the scenario's figures, such as "memory".
	measure string
	// system is the one judged, if not "postern".
	system string
	// against compares with this system instead of the best peer.
	against string
	// baseline compares with the same system in this other row of the results.
	baseline string
	// absolute bounds the figure itself.
	absolute bool

	atLeast, atMost float64
}

// unlessOneKey returns the targets of a destination that takes one message of a key at
// a time. On a single key its round trip sets the rate, whoever sends.
func unlessOneKey(b backlog, targets ...target) []target {
	if b.keys == 1 {
		return nil
	}
	return targets
}

var scenarios = map[string]scenario{}

// register adds a scenario, from an init function. Registering a name again
// adds servers, systems and targets to it.
func register(s scenario) {
	old := scenarios[s.name]
	s.systems = maps.Clone(s.systems)
	maps.Copy(s.systems, old.systems)
	s.servers = slices.Concat(old.servers, s.servers)
	s.targets = slices.Concat(old.targets, s.targets)
	scenarios[s.name] = s
}

// choose returns the named scenarios, cut down to the named systems. No names
// means all.
func choose(names, systemNames []string) ([]scenario, error) {
	all := slices.Sorted(maps.Keys(scenarios))
	for _, name := range names {
		if !slices.ContainsFunc(all, func(s string) bool { return covers(name, s) }) {
			return nil, fmt.Errorf("no scenario is named %q; -list prints them", name)
		}
	}
	var chosen []scenario
	for _, name := range all {
		if len(names) > 0 && !slices.ContainsFunc(names, func(n string) bool { return covers(n, name) }) {
			continue
		}
		s := scenarios[name]
		s.systems = maps.Clone(s.systems)
		maps.DeleteFunc(s.systems, func(system string, _ func(*run)) bool {
			return len(systemNames) > 0 && !slices.Contains(systemNames, system)
		})
		if len(s.systems) > 0 {
			chosen = append(chosen, s)
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New("those scenarios have no such system; -list prints them")
	}
	return chosen, nil
}

func covers(pattern, name string) bool {
	return pattern == name || pattern == name+"." || strings.HasPrefix(name, pattern+"/")
}

func serversOf(chosen []scenario) []string {
	servers := []string{"postgres"}
	for _, s := range chosen {
		for _, server := range s.servers {
			if !slices.Contains(servers, server) {
				servers = append(servers, server)
			}
		}
	}
	return servers
}

func (s systems) names() []string { return slices.SortedFunc(maps.Keys(s), compareSystems) }

// compareSystems puts ours first.
func compareSystems(a, b string) int {
	switch {
	case ours(a) == ours(b):
		return strings.Compare(a, b)
	case ours(a):
		return -1
	default:
		return 1
	}
}

func ours(system string) bool { return strings.HasPrefix(system, postern) }
