// Package api tests what Postern's components have in common: how they connect,
// report their health and refuse settings.
package api
