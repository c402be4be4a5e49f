package cache

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/redis/go-redis/v9"

	"github.com/postern/postern/core"
)

// Route returns a route that invalidates the keys that each event makes stale.
// keys runs at enqueue, for every event, and returns none for an event that
// changes nothing cached. The client may be nil where no relay runs.
//
// The route is auxiliary: see [core.Route.Auxiliary].
func Route(name string, client redis.UniversalClient, keys func(core.Event) []string) core.Route {
	route := core.Route{Name: name, Auxiliary: true, Idempotent: true, Reshape: func(m *core.Message) error {
		if keys == nil {
			return fmt.Errorf("%w: cache.Route has no keys function", core.ErrInvalid)
		}
		return reshape(m, keys(m.Event))
	}}
	if client != nil {
		route.Transport = NewTransport(client)
	}
	return route
}

func reshape(m *core.Message, keys []string) error {
	if len(keys) == 0 {
		return core.ErrSkip
	}
	// JSON would replace the bad bytes, and so name another key.
	if i := slices.IndexFunc(keys, func(key string) bool { return key == "" || !utf8.ValidString(key) }); i >= 0 {
		return fmt.Errorf("%w: cache key %d is empty or not valid UTF-8", core.ErrInvalid, i)
	}
	payload, err := json.Marshal(keys)
	m.Payload, m.ContentType, m.Headers = payload, "application/json", nil
	// Invalidations commute, so none needs to wait for another.
	m.Key, m.Unordered = "", true
	// The cache is stale until it is told, however late.
	m.ExpiresAt = time.Time{}
	// The data changes at the commit, however late the event announces it.
	if !m.AuxiliaryOnly {
		m.AvailableAt = time.Time{}
	}
	return err
}
