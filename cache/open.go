package cache

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/internal/endpoint"
)

// Open returns a Transport with a client of its own, without connecting yet:
//
//	redis://user:password@host:6379/0                    a single server
//	redis://host:26379/0?master_name=M&addr=other:26379  Sentinel
//	redis://host:6379?cluster=true                       Cluster
//	redis://host:6379?addr=other:6379                    Cluster, with more seeds
//
// rediss:// uses TLS. Other parameters are those of go-redis.
func Open(rawURL string) (*Transport, error) {
	client, err := dial(rawURL)
	if err != nil {
		return nil, fmt.Errorf("postern: cache: %w", err)
	}
	return &Transport{client: client, owned: true}, nil
}

func dial(rawURL string) (redis.UniversalClient, error) {
	u, err := endpoint.Parse(rawURL, "redis", "rediss")
	if err != nil {
		return nil, err
	}
	query := u.Query()
	cluster := query.Has("addr")
	if query.Has("cluster") {
		if cluster, err = strconv.ParseBool(query.Get("cluster")); err != nil {
			return nil, errors.New("the URL's cluster parameter must be true or false")
		}
		if cluster && query.Has("master_name") {
			return nil, errors.New("the URL has both cluster, for a Cluster, and master_name, for Sentinel; choose one")
		}
		query.Del("cluster")
	}
	query.Set("context_timeout_enabled", "true")
	u.RawQuery = query.Encode()

	switch {
	case query.Has("master_name"):
		options, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, err
		}
		if options.ReplicaOnly || options.RouteByLatency || options.RouteRandomly {
			return nil, errors.New("the URL asks for replicas, on which keys cannot be unlinked")
		}
		return redis.NewFailoverClient(options), nil
	case cluster:
		if database := strings.Trim(u.Path, "/"); database != "" && database != "0" {
			return nil, errors.New("the URL's path names a database, but a Cluster has only database 0")
		}
		options, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		return redis.NewClusterClient(options), nil
	}
	options, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	return redis.NewClient(options), nil
}
