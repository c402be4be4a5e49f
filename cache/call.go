package cache

import (
	"context"
	"errors"
	"strings"

	"github.com/redis/go-redis/v9"
)

// await returns when call does or ctx ends. go-redis ignores a cancellation
// while it waits on a socket, and by default a deadline too.
func await[T any](ctx context.Context, call func() (T, error)) (T, error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = call()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		var zero T
		return zero, ctx.Err()
	}
}

// refusal returns the first word of Redis's error reply, or "" if err is not one.
func refusal(err error) string {
	reply, ok := errors.AsType[redis.Error](err)
	if !ok {
		return ""
	}
	word, _, _ := strings.Cut(reply.Error(), " ")
	return word
}

var remedies = map[string]string{
	"NOPERM":    "; allow this user the key, and UNLINK; a reader also needs GET, SET, INFO, TIME, EVAL and EVALSHA",
	"NOAUTH":    "; give a user and password",
	"WRONGPASS": "; check the user and password",
	"MOVED":     "; a cluster needs a cluster client, or cluster=true in the URL",
}

// describe leaves out the part of a reply that may quote a command's arguments.
func describe(err error) string {
	switch word := refusal(err); word {
	case "":
		return err.Error()
	case "ERR":
		if strings.Contains(err.Error(), "user executing the script") {
			return "Redis refused a script's command" + remedies["NOPERM"]
		}
		reason, _, _ := strings.Cut(err.Error(), "'")
		return "Redis answered " + strings.TrimSpace(reason)
	default:
		return "Redis answered " + word + remedies[word]
	}
}
