package main

import (
	"errors"
	"math/rand/v2"

	"github.com/postern/postern/core"
)

// An event's type says where it is poison. It fails there on most tries, not on
// all, so that retries and the operator get it through in the end.
const (
	harmless      = "Harmless"
	failsRelay    = "FailsRelay"
	killsRelay    = "DeadInRelay"
	failsHandler  = "FailsHandler"
	killsHandler  = "DeadInHandler"
	panicsHandler = "PanicsHandler"
)

var (
	poisons   = []string{failsRelay, killsRelay, failsHandler, killsHandler, panicsHandler}
	errPoison = errors.New("poison")
)

func relayPoison(eventType string) error {
	switch {
	case eventType == failsRelay && rand.N(3) > 0:
		return core.Retryable(errPoison)
	case eventType == killsRelay && rand.N(2) > 0:
		return core.Permanent(errPoison)
	}
	return nil
}

func handlerPoison(eventType string) error {
	switch {
	case eventType == failsHandler && rand.N(4) > 0:
		return errPoison
	case eventType == killsHandler && rand.N(2) > 0:
		return core.Permanent(errPoison)
	case eventType == panicsHandler && rand.N(2) > 0:
		panic(errPoison)
	}
	return nil
}
