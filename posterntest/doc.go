// Package posterntest tests a service on a real PostgreSQL, with no broker and no sleep.
//
// [New] gives a test a migrated database. [Handle] and [Serve] call one handler, and
// return what it enqueued. [DB.RunUntilIdle] runs a whole service until nothing is left,
// [DB.MakeTimersDue] passes over its waits, and [DB.DeliverAgain] repeats every event.
//
// What the code under test does wrong comes back as an error. Any other trouble, such
// as a missing server, fails the test at once.
package posterntest
