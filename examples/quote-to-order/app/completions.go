package app

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/postern/postern/inbox"
)

// FulfilmentBPMN is the process that must be deployed for the tenant.
//
//go:embed fulfilment.bpmn
var FulfilmentBPMN string

// completions is an inbox source for the process's last step, an external task.
// The engine offers a task until it is completed, and the inbox drops repeats.
type completions struct{ cfg Config }

type task struct {
	ID, BusinessKey string
	Variables       struct{ CorrelationID struct{ Value string } }
}

func (c completions) Consume(ctx context.Context, deliver inbox.Deliver) error {
	for ctx.Err() == nil {
		n, err := c.poll(ctx, deliver)
		if err != nil && ctx.Err() == nil {
			slog.Warn("cannot take completions", slog.Any("error", err))
		}
		if n == 0 {
			select {
			case <-ctx.Done():
			case <-time.After(500 * time.Millisecond):
			}
		}
	}
	return nil
}

func (c completions) poll(ctx context.Context, deliver inbox.Deliver) (int, error) {
	var tasks []task
	err := c.post(ctx, "/external-task/fetchAndLock", map[string]any{
		"workerId": "orders", "maxTasks": 20,
		"topics": []map[string]any{{"topicName": "order-fulfilled", "tenantIdIn": []string{c.cfg.Tenant}, "lockDuration": 10_000}},
	}, &tasks)
	if err != nil {
		return 0, err
	}
	handled := make(chan string, len(tasks))
	for _, t := range tasks {
		body, _ := json.Marshal(fulfilment{OrderID: t.BusinessKey}) // A string always encodes.
		m := inbox.Message{
			ID: t.ID, Type: orderFulfilled.Name(), Key: t.BusinessKey, CorrelationID: t.Variables.CorrelationID.Value,
			Headers: []inbox.Header{{Name: "ce_source", Value: "camunda"}}, ContentType: "application/json", Body: body,
		}
		if err := deliver(ctx, m, func() { handled <- t.ID }); err != nil {
			return 0, err
		}
	}
	for range tasks {
		select {
		case <-ctx.Done():
			return 0, ctx.Err()
		case id := <-handled:
			err = errors.Join(err, c.post(ctx, "/external-task/"+id+"/complete", map[string]any{"workerId": "orders"}, nil))
		}
	}
	return len(tasks), err
}

func (c completions) post(ctx context.Context, path string, request map[string]any, tasks *[]task) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	body, _ := json.Marshal(request) // It holds only strings and numbers.
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.cfg.CamundaURL+path, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		return json.NewDecoder(resp.Body).Decode(tasks)
	case http.StatusNoContent:
		return nil
	}
	return fmt.Errorf("%s: %s", path, resp.Status)
}
