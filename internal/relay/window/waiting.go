package window

// Waiting yields the entries from the log that are still to be sent from memory.
func (w *Window[M]) Waiting(yield func(*Entry[M]) bool) {
	for _, e := range w.entries {
		if !e.released && !yield(e) {
			return
		}
	}
}
