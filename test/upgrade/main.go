// Command upgrade is a service that uses only what format 1 documents. Its tests
// build it from that release and from this one, and run both on one database.
//
// It reads a request from each line of its input, and answers each with a line.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"os"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/workflow"
)

// roles holds a database URL for each kind of access. Owner reaches the
// application's own tables.
type roles struct{ Owner, Writer, Relay, Consumer string }

// request has one of its fields set, apart from Route and Consumer.
type request struct {
	// Enqueue commits events on Route.
	Enqueue []core.Event
	Route   string
	// Serve replaces the relay with one for these routes, or none.
	Serve *[]string
	// Handle gives messages to Consumer side by side, and starts that if need be.
	Handle   *[]inbox.Message
	Consumer string
	// Command posts a body to a handler behind the idempotency middleware.
	Command *struct{ Key, Body string }
	// Start and Correlate submit workflow commands. Correlate follows from Cause.
	Start     *workflow.Start
	Correlate *workflow.Message
	Cause     string
}

func main() {
	var urls roles
	requests, replies := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	check(requests.Decode(&urls))
	ctx, stop := context.WithCancel(context.Background())
	s, err := newService(ctx, urls)
	check(err)
	for {
		var r request
		if err := requests.Decode(&r); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			log.Fatal(err)
		}
		reply, err := s.do(ctx, r)
		if err != nil {
			reply = "error: " + err.Error()
		}
		check(replies.Encode(reply))
	}
	stop()
	s.running.Wait()
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
