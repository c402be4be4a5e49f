// Package camundatest deploys processes on a test engine and looks at their
// instances, without the code under test.
package camundatest

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/url"
	"strings"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// Engine is the root of an engine's REST API.
type Engine struct {
	URL string
	t   testenv.TB
}

// Shared returns the shared engine.
func Shared(t testenv.TB) Engine { return Engine{testenv.CamundaURL(t), t} }

// Receiving returns a process that waits for each message in turn, then ends.
func Receiving(key string, messages ...string) string {
	var declared, steps strings.Builder
	last := "start"
	for i, name := range messages {
		step := fmt.Sprint("step", i)
		fmt.Fprintf(&declared, `<message id="message%d" name=%q/>`, i, name)
		fmt.Fprintf(&steps, `<sequenceFlow id="flow%d" sourceRef=%q targetRef=%q/><receiveTask id=%[3]q messageRef="message%[1]d"/>`, i, last, step)
		last = step
	}
	return fmt.Sprintf(`<definitions xmlns="http://www.omg.org/spec/BPMN/20100524/MODEL" targetNamespace="postern">%s
<process id=%q isExecutable="true"><startEvent id="start"/>%s
<sequenceFlow id="last" sourceRef=%q targetRef="end"/><endEvent id="end"/></process></definitions>`, &declared, key, &steps, last)
}

// Evaluating makes the process in bpmn evaluate an expression before a step of
// [Receiving]: "step0" and so on, or "end".
func Evaluating(bpmn, step, expression string) string {
	return strings.Replace(bpmn, fmt.Sprintf(`targetRef=%q/>`, step), fmt.Sprintf(`targetRef="before_%s"/>
<serviceTask id="before_%[1]s" xmlns:c="http://camunda.org/schema/1.0/bpmn" c:expression=%[2]q/>
<sequenceFlow id="to_%[1]s" sourceRef="before_%[1]s" targetRef=%[1]q/>`, step, expression), 1)
}

// Start starts an instance with no variables, and returns its id.
func (e Engine) Start(process, businessKey string) string {
	e.t.Helper()
	body, _ := json.Marshal(map[string]string{"businessKey": businessKey}) // Strings always encode.
	var started Instance
	e.call(http.MethodPost, "/process-definition/key/"+process+"/start", "application/json", bytes.NewReader(body), &started)
	return started.ID
}

// Deploy deploys a BPMN file, for a tenant unless that is empty.
func (e Engine) Deploy(tenant, bpmn string) {
	e.t.Helper()
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	// Writing to memory cannot fail.
	if tenant != "" {
		_ = form.WriteField("tenant-id", tenant)
	}
	file, _ := form.CreateFormFile("process", "process.bpmn")
	_, _ = io.WriteString(file, bpmn)
	_ = form.Close()
	e.call(http.MethodPost, "/deployment/create", form.FormDataContentType(), &body, new(struct{}))
}

// Instance is a process instance, running or ended.
type Instance struct {
	ID, BusinessKey, TenantID string
	// State is "ACTIVE" or "COMPLETED", among others.
	State string
}

// Instances returns the instances of a process that match a query of the history,
// given as names and values.
func (e Engine) Instances(process string, filters ...string) (instances []Instance) {
	e.t.Helper()
	query := url.Values{"processDefinitionKey": {process}}
	for i := 0; i < len(filters); i += 2 {
		query.Set(filters[i], filters[i+1])
	}
	e.call(http.MethodGet, "/history/process-instance?"+query.Encode(), "", nil, &instances)
	return instances
}

// Variable is a process variable, as the engine reports it.
type Variable struct {
	ID, Name, Type, ProcessInstanceID string
	Value                             json.RawMessage
}

// Variables returns the variables of every instance of a process.
func (e Engine) Variables(process string) (variables []Variable) {
	e.t.Helper()
	e.call(http.MethodGet, "/history/variable-instance?deserializeValues=false&processDefinitionKey="+url.QueryEscape(process), "", nil, &variables)
	return variables
}

func (e Engine) call(method, path, contentType string, body io.Reader, reply any) {
	e.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*testenv.Patience)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, e.URL+path, body)
	testenv.Must(e.t, err)
	if contentType != "" {
		req.Header.Set("Content-Type", contentType)
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	testenv.Must(e.t, err)
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK || json.Unmarshal(answer, reply) != nil {
		e.t.Fatalf("camunda: %s %s: %s: %.500s (%v)", method, path, resp.Status, answer, err)
	}
}
