package cache

import (
	"errors"

	"github.com/redis/go-redis/v9"
)

var errClientSideCache = errors.New("the client has client-side caching on, which keeps a value after its invalidation; " +
	"give the reader a client without ClientSideCacheConfig and ClientSideCache")

// checkClient refuses the settings under which a read can miss an invalidation.
// It goes by methods, so that it sees through a struct that embeds a client.
func checkClient(client redis.UniversalClient) error {
	switch client := client.(type) {
	case nil:
		return errors.New("the client is nil")
	case interface{ Options() *redis.Options }:
		if o := client.Options(); o.ClientSideCacheConfig != nil || o.ClientSideCache != nil {
			return errClientSideCache
		}
	case interface{ Options() *redis.ClusterOptions }:
		if client.Options().ClientSideCacheConfig != nil {
			return errClientSideCache
		}
		if client.Options().ReadOnly {
			return errors.New("the client reads from replicas, which keep a value after its invalidation; " +
				"turn off ReadOnly, ReplicaOnly, RouteByLatency and RouteRandomly")
		}
	case interface{ Options() *redis.RingOptions }, interface{ ActiveDatabaseID() int }:
		return errors.New("a Ring or MultiDBClient moves keys between independent servers, and one that comes back has missed " +
			"their invalidations; use a single server, Sentinel or Cluster")
	}
	return nil
}
