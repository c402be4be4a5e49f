package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
)

// Workers returns the stages of consumers and relays. Consumers come first, and so
// stop last, since a local route hands its events to one that is running.
func Workers(consumers map[*inbox.Consumer][]inbox.Source, relays []*core.Relay) ([]Stage, error) {
	if _, found := consumers[nil]; found {
		return nil, errors.New("Consumers has a nil consumer")
	}
	if i := slices.Index(relays, nil); i >= 0 {
		return nil, fmt.Errorf("Relays[%d] is nil", i)
	}
	var consuming, relaying Stage
	for c, sources := range consumers {
		consuming = append(consuming, Part{Ready: c.Ready, Run: func(ctx context.Context) error { return c.Run(ctx, sources...) }})
	}
	for i, r := range relays {
		if first := slices.Index(relays, r); first < i {
			return nil, fmt.Errorf("Relays[%d] is Relays[%d] again", i, first)
		}
		relaying = append(relaying, Part{Ready: r.Ready, Run: r.Run})
	}
	return []Stage{consuming, relaying}, nil
}
