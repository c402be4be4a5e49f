package rabbitmq

// ackWindow turns finished delivery tags, which count from 1, into few acks.
type ackWindow struct {
	// floor is the tag up to which all are acknowledged.
	floor uint64
	above map[uint64]bool
}

// settle acknowledges tags at once: those that complete a prefix with one
// multiple ack, and the others one by one. Waiting for the prefix instead would
// let a slow message use up the prefetch.
func (w *ackWindow) settle(tags []uint64, ack func(tag uint64, multiple bool)) {
	if w.above == nil {
		w.above = map[uint64]bool{}
	}
	for _, tag := range tags {
		w.above[tag] = true
	}
	for w.above[w.floor+1] {
		w.floor++
		delete(w.above, w.floor)
	}
	// The broker closes the channel if a multiple ack names a tag that it has
	// already settled, so this is the highest new tag rather than the floor.
	var prefix uint64
	for _, tag := range tags {
		if tag > w.floor {
			ack(tag, false)
		} else {
			prefix = max(prefix, tag)
		}
	}
	if prefix > 0 {
		ack(prefix, true)
	}
}
