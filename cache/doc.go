// Package cache keeps a Redis cache true to the database. It works on a single
// server, Sentinel and Cluster.
//
// [Route] unlinks keys once a transaction has committed. [Reader] fills them,
// and cannot put back a value that an invalidation has overtaken. Between a
// commit and its invalidation, readers still get the old value.
package cache
