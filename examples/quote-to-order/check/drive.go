package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// patience bounds each wait. A kill costs a lease, and perhaps a call in doubt.
const patience = 3 * time.Minute

func quoteID(i int) string           { return fmt.Sprintf("Q-%06d", i) }
func correlationOf(id string) string { return "chain-" + id }

// drive accepts the quotes, and restarts one service after each quarter of them.
func (s *system) drive(ctx context.Context, quotes int, interrupt func(*testenv.Child)) error {
	if _, err := s.request(ctx, http.MethodGet, "none", http.StatusNotFound); err != nil {
		return err
	}
	testenv.Exec(s.t, s.databases["quotes"], `INSERT INTO quote (id, customer, cents)
		SELECT 'Q-' || to_char(i, 'FM000000'), 'customer ' || i, 100 + i FROM generate_series(0, $1::integer - 1) i`, quotes)

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(8)
	restarted := 0
	for i := range quotes {
		group.Go(func() error { return s.accept(ctx, quoteID(i)) })
		for ; restarted < len(services) && i >= quotes*(restarted+1)/4; restarted++ {
			service := services[restarted]
			// It is interrupted at work, in the middle of the last quarter sent.
			s.awaitProgress(service, quotes*(2*restarted+1)/8)
			interrupt(s.running[service])
			s.start(service)
			fmt.Printf("restarted %s after %d quotes\n", service, i+1)
		}
	}
	return group.Wait()
}

func (s *system) awaitProgress(service string, quotes int) {
	database := s.databases[service]
	testenv.Eventually(s.t, service+" to get to work", func() bool {
		return testenv.Value[bool](s.t, database, "SELECT to_regclass('postern.outbox') IS NOT NULL") &&
			testenv.Value[int](s.t, database, "SELECT count(DISTINCT correlation_id) FROM postern.outbox") > quotes
	})
}

// accept fills the cache, and then sends one request twice while a reader races
// with both.
func (s *system) accept(ctx context.Context, id string) error {
	read := func() error {
		_, err := s.request(ctx, http.MethodGet, id, http.StatusOK)
		return err
	}
	if err := read(); err != nil {
		return err
	}
	var group errgroup.Group
	var replies [2]string
	for i := range replies {
		group.Go(func() (err error) {
			replies[i], err = s.request(ctx, http.MethodPost, id, http.StatusOK)
			return err
		})
	}
	group.Go(read)
	if err := group.Wait(); err != nil {
		return err
	}
	if replies[0] != replies[1] {
		return fmt.Errorf("%s: one request got two answers: %q", id, replies)
	}
	return read()
}

// request reads or accepts a quote. As a client would, it tries again while the
// service is down or still busy with the same idempotency key.
func (s *system) request(ctx context.Context, method, id string, want int) (reply string, err error) {
	url, body := "http://"+s.cfg.Listen+"/quotes/"+id, ""
	if method == http.MethodPost {
		url, body = url+"/accept", `{"version": 1}`
	}
	var status int
	err = retry(ctx, func() error {
		req, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
		if err != nil {
			return err
		}
		req.Header.Set("Idempotency-Key", "accept-"+id)
		req.Header.Set("Correlation-Id", correlationOf(id))
		resp, err := client.Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		answer, err := io.ReadAll(resp.Body)
		status, reply = resp.StatusCode, string(answer)
		if status == http.StatusConflict || status >= http.StatusInternalServerError {
			return fmt.Errorf("%s %s: %s", method, url, resp.Status)
		}
		return err
	})
	if err == nil && status != want {
		err = fmt.Errorf("%s %s: %d %s", method, url, status, reply)
	}
	return reply, err
}

var client = &http.Client{Timeout: testenv.Patience}

// retry returns try's last error once patience has run out.
func retry(ctx context.Context, try func() error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
