// Package camunda is a [workflow.Engine] on the REST API of Camunda 7.
//
// The engine must keep history at level "audit" or "full", and the user must be
// allowed to read instances and their history: that is where a call whose reply
// was lost is looked for.
package camunda
