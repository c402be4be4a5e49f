package main

import "github.com/postern/postern/core"

// outbox is a system from end to end, for the scenarios that write as they go.
type outbox struct {
	database func(*run) string
	table    string
	writer   openWriter
	relay    func(r *run, url string, to core.Transport)
}

var (
	skipLockedOutbox = outbox{(*run).skipLockedDatabase, "status_outbox", tableWriter("status_outbox"),
		func(r *run, url string, to core.Transport) {
			r.startSkipLocked(url, r.tuned("skip-locked.workers", 2), to)
		}}
	deletingOutbox = outbox{(*run).queueDatabase, "queue_outbox", tableWriter("queue_outbox"),
		func(r *run, url string, to core.Transport) {
			r.startPolling(url, r.tuned("skip-locked-delete.workers", 1), relayDeleted, to)
		}}
	watermillOutbox = outbox{(*run).watermillDatabase, "watermill_" + forwarderTopic, watermillWriter,
		func(r *run, url string, to core.Transport) { r.startWatermill(url, publisherOf(to)) }}
	riverOutbox = outbox{(*run).riverDatabase, "river_job", riverWriter,
		func(r *run, url string, to core.Transport) { r.startRiver(url, to) }}
)

func posternOutbox(w openWriter) outbox {
	return outbox{(*run).database, "postern.outbox", w, func(r *run, url string, to core.Transport) {
		r.startPostern(url, core.RelayConfig{Routes: standard.routesTo(to)})
	}}
}

// open returns a new database, and a writer to it.
func (o outbox) open(r *run) (url string, write writer) {
	url = o.database(r)
	r.exec(url, quoteTableSQL)
	return url, o.writer(r, r.reach(url))
}

// withPeers returns the same job for Postern and each peer.
func withPeers(ours outbox, job func(outbox) func(*run)) systems {
	return systems{postern: job(ours), "skip-locked": job(skipLockedOutbox), "watermill": job(watermillOutbox), "river": job(riverOutbox)}
}
