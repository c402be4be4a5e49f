// Package testenv gives tests real servers and ways to break them.
//
// Shared servers are started by scripts/services, which names them in
// environment variables. Tests share them with other packages' tests, so they
// use names of their own ([Database], [Name]) and never stop them. Private
// servers ([StartPostgres], [StartKafka] and so on) belong to one test, which
// may stop, kill and restart them. They end with the test, even if it is killed.
//
// Every helper takes a [TB] and fails it rather than return an error. Programs
// that are not tests get one from [Run].
//
// The package imports no other part of Postern and no broker client.
package testenv
