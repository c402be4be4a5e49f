package watermill

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/cause"
)

// GeneratedUUIDs says what becomes of a message whose UUID looks generated, when an
// inbox handler publishes it. A replay of the handler would generate another, and
// consumers would act twice; but the handler may also have stored it, which an
// [Outbox] cannot see. So there is no default: without a choice, such a message is
// refused. An empty UUID, or one from [Outbox.NewUUID], needs none.
type GeneratedUUIDs int

const (
	// ReplaceUUIDs sends the message with a follow-up id, which a replay repeats.
	// Choose it if nothing relies on the UUID.
	ReplaceUUIDs GeneratedUUIDs = iota + 1
	// KeepUUIDs sends the message with its UUID. Choose it if a replay gives the
	// same one, or does no harm.
	KeepUUIDs
)

var errChooseUUIDs = errors.New("set OutboxConfig.GeneratedUUIDs to ReplaceUUIDs, and take any UUID that you store from Outbox.NewUUID; " +
	"or to KeepUUIDs, if a replay may send the message as a new one")

// NewUUID returns a UUID for a message, which is never replaced. Under the context
// of an inbox handler it is the follow-up id of the next event of that type, and so
// the same whenever the handler runs for that message. Elsewhere it is a new UUIDv7.
func (o *Outbox) NewUUID(ctx context.Context, eventType string) string {
	if handler := cause.Handling(ctx); handler != nil {
		return handler.Reserve(o.config.Writer.Source, eventType)
	}
	return core.NewID()
}

// generated matches the ids of watermill.NewUUID, core.NewID, watermill.NewULID
// and watermill.NewShortUUID.
var generated = regexp.MustCompile(`^([0-9a-f]{8}-[0-9a-f]{4}-[47][0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}` +
	`|[0-7][0-9A-HJKMNP-TV-Z]{25}|[2-9A-HJ-NP-Za-km-z]{22})$`)

// wantsFollowUpID reports whether the writer is to derive the id of a message with this UUID.
func (o *Outbox) wantsFollowUpID(ctx context.Context, uuid string) (bool, error) {
	switch handler := cause.Handling(ctx); {
	case handler == nil:
		return false, nil
	case uuid == "":
		return true, nil
	case uuid == cause.From(ctx).ID, handler.Reserved(uuid), !generated.MatchString(uuid): // These come again on a replay.
		return false, nil
	case o.config.GeneratedUUIDs == 0:
		return false, fmt.Errorf("%w: its UUID looks generated, and would differ on a replay of the handler; %w", core.ErrInvalid, errChooseUUIDs)
	}
	return o.config.GeneratedUUIDs == ReplaceUUIDs, nil
}
