package watermill

import (
	"context"
	"regexp"

	"github.com/postern/postern/internal/cause"
)

// generated matches the ids of watermill.NewUUID, core.NewID, watermill.NewULID
// and watermill.NewShortUUID.
var generated = regexp.MustCompile(`^([0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}` +
	`|[0-7][0-9A-HJKMNP-TV-Z]{25}|[2-9A-HJ-NP-Za-km-z]{22})$`)

// isFollowUp reports whether an event should get a follow-up id in place of its
// own. Every Watermill message has an id, and a handler that generates one would
// generate another on a replay. The incoming message's id comes again with it.
func isFollowUp(ctx context.Context, id string) bool {
	return cause.Handling(ctx) != nil && id != cause.From(ctx).ID && generated.MatchString(id)
}
