package idempotency

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/postern/postern/internal/text"
)

const (
	maxNameBytes     = 255
	maxResponseBytes = 8 << 20
)

// [Store.Do] returns these errors, wrapped, without running the command.
var (
	// ErrInvalid means that a field of the Command is missing, malformed or too
	// long, or that two tenants share a Scope.
	ErrInvalid = errors.New("invalid command")
	// ErrConflict means that the key was used for another type or request.
	ErrConflict = errors.New("the key was already used for a different request")
	// ErrInProgress means that the key's command has begun and has no response
	// yet: it is calling Do again, or it committed its transaction itself.
	ErrInProgress = errors.New("the key's command has not finished")
)

// Command identifies one request to change something. Its strings hold up to 255
// bytes each, and are compared exactly.
type Command struct {
	// Tenant is whose data the response is, as `postern erase --tenant` names it.
	Tenant string
	// Scope is whose key this is. Callers that share it can obtain each other's
	// responses, so take it from who is authenticated: the tenant and the user,
	// say. The default is Tenant, and one of the two is required.
	Scope string
	// Key is the client's idempotency key. It is required.
	Key string
	// Type names the operation, such as "AcceptQuote". It is required.
	Type string
	// Request holds everything that decides what the command does. A repeat
	// must bring the same bytes. Only their hash is stored.
	Request []byte
}

// Result is what a command answered.
type Result struct {
	Response []byte
	// Replayed is true if the command ran earlier, and Response is the stored one.
	Replayed bool
}

func (c Command) validate() error {
	err := cmp.Or(
		text.Check("Tenant", c.Tenant, maxNameBytes),
		text.Check("Scope", c.Scope, maxNameBytes),
		text.Check("Key", c.Key, maxNameBytes),
		text.Check("Type", c.Type, maxNameBytes))
	switch {
	case c.Key == "":
		err = errors.New("the Key is empty")
	case c.Type == "":
		err = errors.New("the Type is empty")
	case err == nil && text.Trim(cmp.Or(c.Scope, c.Tenant)) == "":
		err = errors.New("the Tenant and the Scope are empty; name the caller, or one could be given another's response")
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	return nil
}
