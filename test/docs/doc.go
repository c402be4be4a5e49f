// Package docs holds the tests that keep the Markdown files true: their Go
// code compiles somewhere, and their links lead somewhere.
package docs
