// Package transporttest checks that a [core.Transport] keeps the relay's
// promises. A transport's author describes its destination in a [Destination]
// and calls [Run] from a test.
//
// The suite calls the transport as the relay would, within its [core.Traits],
// and needs no database. It checks that:
//
//   - payloads, headers and attributes arrive unchanged;
//   - each key's messages arrive in order, also under concurrent calls;
//   - a refused message gets the declared outcome and fails no other key;
//   - nothing is acknowledged that the destination has not accepted;
//   - a call returns when its context ends;
//   - an outage is not blamed on the messages, and delivery resumes after it;
//   - no goroutine that Publish started outlives the test's cleanup.
package transporttest
