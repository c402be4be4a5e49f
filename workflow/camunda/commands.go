package camunda

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/postern/postern/core"
	"github.com/postern/postern/workflow"
)

const messagePath = "/message"

type variable struct {
	Type      workflow.ValueType `json:"type"`
	Value     json.RawMessage    `json:"value"`
	ValueInfo map[string]string  `json:"valueInfo,omitzero"`
}

type instance struct {
	ID string `json:"id"`
	// Only the history gives these.
	Process string `json:"processDefinitionKey"`
	Caller  string `json:"superProcessInstanceId"`
}

// Execute starts a process or correlates a message.
func (e *Engine) Execute(ctx context.Context, c workflow.Command) (string, error) {
	variables, err := encodeVariables(c.Variables)
	if err != nil {
		return "", invalid(err)
	}
	variables[marker(c)] = variable{Type: workflow.TypeBoolean, Value: json.RawMessage("true")}
	var id string
	switch c.Type {
	case workflow.StartProcess:
		id, err = e.start(ctx, c, variables)
	case workflow.CorrelateMessage:
		id, err = e.correlate(ctx, c, variables)
	default:
		err = invalid(fmt.Errorf("unknown command type %q", c.Type))
	}
	if err == nil && id == "" {
		err = errBadReply
	}
	return id, err
}

func (e *Engine) start(ctx context.Context, c workflow.Command, variables map[string]variable) (string, error) {
	// The server resolves these even when escaped, and so would reach another
	// process or tenant, or none.
	for _, segment := range []string{c.Name, c.Tenant} {
		if segment == "." || segment == ".." || strings.ContainsAny(segment, `/\`) {
			return "", invalid(errors.New(`a process key or tenant cannot be "." or "..", or hold a slash`))
		}
	}
	path := "/process-definition/key/" + url.PathEscape(c.Name)
	if c.Tenant != "" {
		path += "/tenant-id/" + url.PathEscape(c.Tenant)
	}
	var started instance
	err := e.post(ctx, path+"/start", struct {
		BusinessKey string              `json:"businessKey"`
		Variables   map[string]variable `json:"variables"`
	}{c.BusinessKey, variables}, &started)
	return started.ID, err
}

func (e *Engine) correlate(ctx context.Context, c workflow.Command, variables map[string]variable) (string, error) {
	var results []struct {
		Execution struct {
			ProcessInstanceID string `json:"processInstanceId"`
		} `json:"execution"`
		// A message start event gives this instead.
		ProcessInstance instance `json:"processInstance"`
	}
	err := e.post(ctx, messagePath, struct {
		Name          string              `json:"messageName"`
		BusinessKey   string              `json:"businessKey"`
		Tenant        string              `json:"tenantId,omitzero"`
		WithoutTenant bool                `json:"withoutTenantId,omitzero"`
		Variables     map[string]variable `json:"processVariables"`
		ResultEnabled bool                `json:"resultEnabled"`
	}{c.Name, c.BusinessKey, c.Tenant, c.Tenant == "", variables, true}, &results)
	if err != nil || len(results) == 0 {
		return "", err
	}
	return cmp.Or(results[0].Execution.ProcessInstanceID, results[0].ProcessInstance.ID), nil
}

// marker names the variable by which a command shows that it took effect.
func marker(c workflow.Command) string { return "postern_" + strings.ReplaceAll(c.ID, "-", "") }

type variableFilter struct {
	Name     string `json:"name"`
	Operator string `json:"operator"`
	Value    bool   `json:"value"`
}

type ordering struct {
	By    string `json:"sortBy"`
	Order string `json:"sortOrder"`
}

// instanceQuery goes in a body, where a tenant's commas do not make it a list.
type instanceQuery struct {
	BusinessKey         string           `json:"businessKey,omitzero"`
	HistoricBusinessKey string           `json:"processInstanceBusinessKey,omitzero"`
	Process             string           `json:"processDefinitionKey,omitzero"`
	Tenants             []string         `json:"tenantIdIn,omitzero"`
	WithoutTenant       bool             `json:"withoutTenantId,omitzero"`
	Variables           []variableFilter `json:"variables,omitzero"`
	Sorting             []ordering       `json:"sorting,omitzero"`
}

// Find looks for a command's marker, and for an unmarked start by its business key.
func (e *Engine) Find(ctx context.Context, c workflow.Command) ([]string, error) {
	if c.Fresh {
		if known, err := e.remembers(ctx, marker(c)); !known {
			return nil, err
		}
	}
	marked := instanceQuery{WithoutTenant: c.Tenant == ""}
	if c.Tenant != "" {
		marked.Tenants = []string{c.Tenant}
	}
	keyed := marked
	keyed.Process, keyed.HistoricBusinessKey = c.Name, c.BusinessKey
	marked.Variables = []variableFilter{{marker(c), "eq", true}}

	found, err := e.search(ctx, marked, c.BusinessKey)
	if err == nil && c.Unmarked && c.Type == workflow.StartProcess {
		var unmarked []instance
		unmarked, err = e.search(ctx, keyed, c.BusinessKey)
		found = append(found, unmarked...)
	}
	if err != nil {
		return nil, err
	}

	// A process may pass its variables, and so the marker, to those that it calls
	// or signals.
	started := c.Type == workflow.StartProcess && slices.ContainsFunc(found, func(i instance) bool { return i.Process == c.Name })
	var ids []string
	for _, i := range found {
		called := slices.ContainsFunc(found, func(caller instance) bool { return caller.ID == i.Caller })
		signalled := started && i.Process != c.Name
		if !called && !signalled && !slices.Contains(ids, i.ID) {
			ids = append(ids, i.ID)
		}
	}
	return ids, nil
}

// remembers reports whether the history has a variable of this name. That has an index,
// while a search for instances by their variables may read them all.
func (e *Engine) remembers(ctx context.Context, name string) (bool, error) {
	var found []struct{}
	err := e.post(ctx, "/history/variable-instance?maxResults=1&deserializeValues=false", struct {
		Name           string `json:"variableName"`
		IncludeDeleted bool   `json:"includeDeleted"`
	}{name, true}, &found)
	return len(found) > 0, err
}

// search asks the history, which holds running instances too, whatever their
// business key has become. The runtime tables answer for an engine that hides or
// keeps no history; they have no index on variables, so they need the key.
func (e *Engine) search(ctx context.Context, query instanceQuery, businessKey string) (found []instance, err error) {
	history, runtime := query, query
	// Oldest first, so that the limit cuts off called instances and not their caller.
	history.Sorting = []ordering{{"startTime", "asc"}}
	runtime.BusinessKey, runtime.HistoricBusinessKey = businessKey, ""
	if err = e.post(ctx, "/history/process-instance?maxResults=100", history, &found); err == nil && len(found) == 0 {
		err = e.post(ctx, "/process-instance?maxResults=100", runtime, &found)
	}
	return found, err
}

func encodeVariables(variables workflow.Variables) (map[string]variable, error) {
	encoded := make(map[string]variable, len(variables)+1)
	for name, value := range variables {
		v := variable{Type: value.Type, Value: value.Encoded}
		switch value.Type {
		case workflow.TypeDate:
			var t time.Time
			if t.UnmarshalJSON(value.Encoded) != nil {
				return nil, fmt.Errorf("variable %q is not a date", name)
			}
			v.Value = t.AppendFormat(nil, `"2006-01-02T15:04:05.000-0700"`)
		case workflow.TypeObject:
			v.ValueInfo = map[string]string{"objectTypeName": value.Class, "serializationDataFormat": "application/json"}
		default:
		}
		encoded[name] = v
	}
	return encoded, nil
}

func invalid(err error) error {
	return workflow.Ended(failure(core.KindPermanent, "invalid_command", err))
}
