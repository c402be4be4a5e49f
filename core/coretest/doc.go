// Package coretest lets a test see what was enqueued, without a database.
//
// Pass a [Tx] wherever your code takes a core.Tx. The real Writer still fills in
// defaults, routes and validates, and Tx refuses the duplicates that PostgreSQL
// would.
package coretest
