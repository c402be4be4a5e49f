// Package dashboard is a web interface to package ops: the state of routes and
// consumers, trouble, search, traces, findings and repairs.
//
// It is rendered on the server, runs no script and loads nothing from elsewhere.
// Its links are relative, so it can be mounted under any path that ends in a
// slash, with or without http.StripPrefix.
package dashboard
