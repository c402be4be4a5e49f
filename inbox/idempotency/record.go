package idempotency

import (
	"context"
	"fmt"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/inboxdb"
	"github.com/postern/postern/internal/pg/txguard"
)

var errResponseTooLarge = fmt.Errorf("the response is over the limit of %d bytes", maxResponseBytes)

// onRival says what a claim does while another transaction holds the key.
type onRival bool

const (
	waitForRival onRival = true
	yieldToRival onRival = false
)

// claim returns the command's stored response, or else a guard once tx holds its
// key. tx cannot commit before complete.
func (s *Store) claim(ctx context.Context, tx core.Tx, c Command, rival onRival) (*inboxdb.Response, *txguard.Guard, error) {
	claim, err := s.records.Claim(ctx, tx, inboxdb.Command(c), bool(rival))
	if err != nil {
		return nil, nil, err
	}
	switch claim.Outcome {
	case inboxdb.Claimed:
		return nil, claim.Guard, nil
	case inboxdb.Completed:
		return new(claim.Response), nil, nil
	case inboxdb.KeyReused:
		return nil, nil, ErrConflict
	case inboxdb.OtherTenant:
		return nil, nil, fmt.Errorf("%w: another tenant has used the key under the same Scope; make the tenant part of the Scope", ErrInvalid)
	case inboxdb.NoCaller:
		// Running it might repeat the effect, and replaying it might answer a stranger.
		return nil, nil, fmt.Errorf("%w: one that named no caller, and whose record has yet to expire", ErrConflict)
	}
	return nil, nil, ErrInProgress
}

// complete stores the response of a command that tx has claimed, and closes its guard.
func (s *Store) complete(ctx context.Context, tx core.Tx, g *txguard.Guard, c Command, answer inboxdb.Response) error {
	if len(answer.Body)+len(answer.Headers) > maxResponseBytes {
		return errResponseTooLarge
	}
	if err := s.records.Complete(ctx, tx, g, inboxdb.Command(c), answer); err != nil {
		return fmt.Errorf("store the response: %w", err)
	}
	return nil
}
