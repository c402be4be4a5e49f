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
}

// Execute starts a process or correlates a message.
func (e *Engine) Execute(ctx context.Context, c workflow.Command) (string, error) {
	variables, err := encodeVariables(c.Variables)
	if err != nil {
		return "", invalid(err)
	}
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
	variables[marker(c)] = variable{Type: workflow.TypeBoolean, Value: json.RawMessage("true")}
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

// marker names the variable by which a message shows that it was correlated.
func marker(c workflow.Command) string { return "postern_" + strings.ReplaceAll(c.ID, "-", "") }

type variableFilter struct {
	Name     string `json:"name"`
	Operator string `json:"operator"`
	Value    bool   `json:"value"`
}

// instanceQuery goes in a body, where a tenant's commas do not make it a list.
type instanceQuery struct {
	BusinessKey         string           `json:"businessKey,omitzero"`
	HistoricBusinessKey string           `json:"processInstanceBusinessKey,omitzero"`
	Process             string           `json:"processDefinitionKey,omitzero"`
	Tenants             []string         `json:"tenantIdIn,omitzero"`
	WithoutTenant       bool             `json:"withoutTenantId,omitzero"`
	Variables           []variableFilter `json:"variables,omitzero"`
}

// Find looks for a start by its business key, and for a message by its marker.
func (e *Engine) Find(ctx context.Context, c workflow.Command) ([]string, error) {
	query := instanceQuery{WithoutTenant: c.Tenant == ""}
	if c.Tenant != "" {
		query.Tenants = []string{c.Tenant}
	}
	if c.Type == workflow.StartProcess {
		query.Process = c.Name
	} else {
		query.Variables = []variableFilter{{marker(c), "eq", true}}
	}
	runtime, history := query, query
	runtime.BusinessKey, history.HistoricBusinessKey = c.BusinessKey, c.BusinessKey

	// In this order, an instance that ends between the two looks is still seen.
	var running, past []instance
	if err := e.post(ctx, "/process-instance?maxResults=100", runtime, &running); err != nil {
		return nil, err
	}
	if err := e.post(ctx, "/history/process-instance?maxResults=100", history, &past); err != nil {
		return nil, err
	}
	var ids []string
	for _, found := range slices.Concat(running, past) {
		if !slices.Contains(ids, found.ID) {
			ids = append(ids, found.ID)
		}
	}
	return ids, nil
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
