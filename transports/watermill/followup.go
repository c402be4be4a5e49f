package watermill

import (
	"context"
	"regexp"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/cause"
	"github.com/postern/postern/internal/wire"
)

// generated matches the ids of watermill.NewUUID, core.NewID, watermill.NewULID
// and watermill.NewShortUUID.
var generated = regexp.MustCompile(`^([0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}` +
	`|[0-7][0-9A-HJKMNP-TV-Z]{25}|[2-9A-HJ-NP-Za-km-z]{22})$`)

// isFollowUp reports whether a message's event should have a follow-up id. A handler
// that generates a UUID would generate another on a replay. The incoming event's id
// comes again with it, and a UUID that is also the ce_id is meant as the event's.
func isFollowUp(ctx context.Context, msg *message.Message) bool {
	if cause.Handling(ctx) == nil && cause.BatchOf(ctx) == nil {
		return false
	}
	return msg.UUID == "" ||
		msg.UUID != cause.From(ctx).ID && msg.UUID != msg.Metadata[wire.Prefix+wire.ID] && generated.MatchString(msg.UUID)
}

// hasOwnUUID reports whether an event is a follow-up that is sent with another UUID.
func hasOwnUUID(e core.Event) bool { return e.Headers[wire.OwnUUID] != "" }
