package main

import (
	"hash/fnv"
	"strconv"
)

// ledgerSQL makes the application's tables. Those that are checked have no
// constraint, so that a double effect is recorded rather than refused.
const ledgerSQL = `
	CREATE TABLE aggregate (key integer PRIMARY KEY, version bigint NOT NULL DEFAULT 0);
	CREATE TABLE ledger (fingerprint bigint, key integer, place bigint, routes integer);
	CREATE TABLE command (key text);
	CREATE TABLE effect (n bigint GENERATED ALWAYS AS IDENTITY, route integer, fingerprint bigint);
	CREATE TABLE reviewed (route integer, fingerprint bigint, repeat boolean)`

const (
	keys    = 2000
	hotKeys = 16
	// contendedKeys are the hottest: a third of all commands take one.
	contendedKeys = 2
)

// entry is the ledger's record of an event, written in the event's transaction.
type entry struct {
	Fingerprint int64
	Key         int
	// Place is the event's rank in its key, or zero if it is promised no order.
	Place  int64
	Routes route
}

// fingerprint names an event by all that must reach the other side unchanged.
// Every try of a command makes new ids, so one that rolled back matches no entry.
func fingerprint(id string, payload []byte) int64 {
	h := fnv.New64a()
	h.Write([]byte(id))
	h.Write(payload)
	return int64(h.Sum64())
}

// route is one route, or a set of them.
type route int

const (
	kafkaRoute route = 1 << iota
	rabbitRoute
	webhookRoute
	redisRoute

	consumedRoutes = kafkaRoute | rabbitRoute | webhookRoute
)

var routeNames = map[route]string{kafkaRoute: "kafka", rabbitRoute: "rabbitmq", webhookRoute: "webhook", redisRoute: "redis"}

// routesOf gives the dearer routes fewer keys. Each has a hot one.
func routesOf(key int) route {
	routes := kafkaRoute
	switch {
	case key%4 == 0:
		routes |= rabbitRoute
	case key%32 == 1:
		routes |= webhookRoute
	case key%8 == 2:
		routes |= redisRoute
	}
	return routes
}

// plantedList names, in Redis, every cache key that a writer has set.
const plantedList = "planted"

func cacheKey(fingerprint int64) string { return strconv.FormatInt(fingerprint, 10) }
