package inbox

import "context"

// noticeName passes a new present name to [run.underPresentName]. An instance may
// run on under a former one.
func (r *run) noticeName(name string) {
	if before := r.present.Swap(&name); before == nil || *before != name {
		if name != r.cfg.Name {
			r.cfg.Logger.Warn("inbox consumer has been renamed, and this instance works as part of it; change Config.Name", "renamed_to", name)
		}
		r.renamed.Send()
	}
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
