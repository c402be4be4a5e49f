// Package inboxtest gives tests a database with an inbox, and holds every source
// to the inbox's promises on its real broker.
//
// A source's package calls [Run] from a test, and passes [Roles] to
// testenv.RunRole in its TestMain. Each kind of database takes [Tour], [Misbehave],
// [MisbehaveTogether] and [Abandons].
package inboxtest
