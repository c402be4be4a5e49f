package inbox

// taskList holds tasks in the order that they were added.
type taskList struct{ oldest, newest *task }

func (l *taskList) add(t *task) {
	t.name = t.arrival.Name
	if t.older = l.newest; t.older == nil {
		l.oldest = t
	} else {
		t.older.newer = t
	}
	l.newest = t
}

func (l *taskList) remove(t *task) {
	if t.older == nil {
		l.oldest = t.newer
	} else {
		t.older.newer = t.newer
	}
	if t.newer == nil {
		l.newest = t.older
	} else {
		t.newer.older = t.older
	}
	t.older, t.newer = nil, nil
}
