package ops

import (
	"errors"
	"fmt"
	"slices"
)

// traced is the databases of a trace. One that fails is left out from then on, since an
// incident is when one is likely to be down.
type traced []tracedDatabase

type tracedDatabase struct {
	client *Client
	// name is unlike the others', though databases on two hosts may both be "app".
	name    string
	failure error
}

func newTraced(clients []*Client) (databases traced) {
	for _, c := range clients {
		name := c.name
		for n := 2; slices.ContainsFunc(databases, func(d tracedDatabase) bool { return d.name == name }); n++ {
			name = fmt.Sprintf("%s (%d)", c.name, n)
		}
		databases = append(databases, tracedDatabase{client: c, name: name})
	}
	return databases
}

// each calls fn with those that have not failed.
func (t traced) each(fn func(i int, c *Client) error) {
	for i := range t {
		if t[i].failure == nil {
			t[i].failure = fn(i, t[i].client)
		}
	}
}

// failures returns the names and the errors of those that have failed.
func (t traced) failures() (names []string, err error) {
	for _, d := range t {
		if d.failure != nil {
			names, err = append(names, d.name), errors.Join(err, fmt.Errorf("database %s: %w", d.name, d.failure))
		}
	}
	return names, err
}
