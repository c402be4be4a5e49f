package inbox

import "context"

// presentName stands, in a statement, for the name that the consumer $1 has now.
// An instance may run on under a former one. The inbox's functions and triggers
// see to that for whatever is admitted or inserted.
const presentName = `(SELECT @schema@.inbox_present_name($1::text))`

// noticeRename passes a new present name to [run.underPresentName].
func (r *run) noticeRename(tx *transaction) error {
	var name string
	if err := tx.queryRow(r.store.schema.SQL(`SELECT `+presentName), r.cfg.Name).Scan(&name); err != nil {
		return err
	}
	if before := r.present.Swap(&name); before == nil || *before != name {
		if name != r.cfg.Name {
			r.cfg.Logger.Warn("inbox consumer has been renamed, and this instance works as part of it; change Config.Name", "renamed_to", name)
		}
		r.renamed.Send()
	}
	return nil
}

// underPresentName runs a job until ctx ends, and starts it again after a rename.
func (r *run) underPresentName(ctx context.Context, job func(ctx context.Context, name string)) {
	stop := func() {}
	for {
		select {
		case <-ctx.Done():
			stop()
			return
		case <-r.renamed:
			stop()
		}
		named, cancel := context.WithCancel(ctx)
		done := make(chan struct{})
		stop = func() {
			cancel()
			<-done
		}
		go func() {
			defer close(done)
			job(named, *r.present.Load())
		}()
	}
}
