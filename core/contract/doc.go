// Package contract gives events Go types, versions and JSON Schemas.
//
// [Define] declares one version of one type of event. A producer makes events
// from the definition, so it cannot mistype a name or send the wrong struct. A
// consumer registers handlers on a [Mux], which decodes each payload, brings old
// versions up to date and calls the handler with its struct. Package
// contracttest checks a consumer against a producer's sample events.
//
// Payloads are JSON. Definitions and registrations are fixed in the program, so
// a mistake in one panics at start-up, as it does with [net/http.ServeMux].
package contract
