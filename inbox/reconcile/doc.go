// Package reconcile checks that what should have happened did: that events are
// delivered, consumers keep up, commands start, and business rows have their events.
//
// [Reconciler.Once] runs every check now. [Reconciler.Run] runs them on a
// schedule, in one instance at a time. Each finding has a count, sample ids and
// the next step, and is stored for the dashboard and the metrics.
package reconcile
