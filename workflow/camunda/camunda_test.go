package camunda_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/core"
	"github.com/postern/postern/internal/testsupport/camundatest"
	"github.com/postern/postern/internal/testsupport/testenv"
	"github.com/postern/postern/workflow"
	"github.com/postern/postern/workflow/camunda"
)

var start = workflow.Command{Type: workflow.StartProcess, Name: "p", BusinessKey: "k"}

func execute(t *testing.T, cfg camunda.Config, c workflow.Command) error {
	engine, err := camunda.New(cfg)
	require.NoError(t, err)
	_, err = engine.Execute(t.Context(), c)
	return err
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

// outcome gives an error's kind and code, and whether its call is known to be over.
func outcome(err error) string {
	if err == nil {
		return "ok"
	}
	f := core.Classify(err)
	if inner := errors.Unwrap(err); errors.Is(err, workflow.Ended(inner)) {
		return string(f.Kind) + " " + f.Code + " ended"
	}
	return string(f.Kind) + " " + f.Code
}

func TestRealEngineRefusals(t *testing.T) {
	t.Parallel()
	engine, process := camundatest.Shared(t), testenv.Name("process")
	engine.Deploy("", strings.Replace(camundatest.Receiving(process), `<endEvent id="end"/>`,
		`<serviceTask id="end" xmlns:c="http://camunda.org/schema/1.0/bpmn" c:expression="${secret + 1}"/>`, 1))
	command := func(tenant string, v workflow.Value) workflow.Command {
		return workflow.Command{Type: workflow.StartProcess, Tenant: tenant, Name: process, Variables: workflow.Variables{"secret": v}}
	}
	for _, test := range []struct {
		want, url string
		command   workflow.Command
	}{
		{"ok", " " + engine.URL + "/\n", command("", workflow.Int(1))},
		{"error http_500 ended", engine.URL, command("", workflow.String("hunter2"))},
		{"permanent invalid_command ended", engine.URL, command("", workflow.Value{Type: workflow.TypeLong, Encoded: []byte(`"hunter2"`)})},
		{"error unsupported_type ended", engine.URL, command("", workflow.Value{Type: "OfAPlugin", Encoded: []byte(`"hunter2"`)})},
		{"error not_deployed ended", engine.URL, command("other", workflow.Int(1))},
		{"permanent invalid_command ended", engine.URL, command("..", workflow.Int(1))},
		{"unavailable http_404 ended", engine.URL + "/typo", start},
		{"unavailable http_404 ended", engine.URL + "-typo", start},
	} {
		err := execute(t, camunda.Config{URL: test.url}, test.command)
		assert.Equal(t, test.want, outcome(err), err)
		if err != nil {
			assert.NotContains(t, err.Error(), "hunter2")
		}
	}
}

func TestInjectedReplies(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		status     int
		body, want string
	}{
		{200, `<html>`, "unavailable bad_reply"},
		{200, `{}`, "unavailable bad_reply"},
		{307, ``, "unavailable http_307 ended"},
		{401, ``, "unavailable http_401 ended"},
		{403, `{"type": "AuthorizationException"}`, "error http_403 ended"},
		{413, ``, "error http_413 ended"},
		{429, ``, "unavailable http_429 ended"},
		{500, `{"type": "RestException", "code": 1}`, "retryable conflict ended"},
		{500, `{"type": "ProcessEnginePersistenceException", "code": 10000}`, "retryable conflict ended"},
		{500, `{"type": "ProcessEnginePersistenceException"}`, "error http_500 ended"},
		{500, `upstream failed`, "unavailable http_500"},
		{500, `{"type": "about:blank", "title": "upstream failed"}`, "unavailable http_500"},
		{502, ``, "unavailable http_502"},
		{504, `{"type": "RestException"}`, "unavailable http_504"},
	} {
		url := serve(t, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(test.status)
			_, _ = io.WriteString(w, test.body)
		})
		assert.Equal(t, test.want, outcome(execute(t, camunda.Config{URL: url}, start)), "%d %s", test.status, test.body)
	}
}

func TestOnlyACallThatWasNeverSentHasEnded(t *testing.T) {
	t.Parallel()
	hangsUp := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	assert.Equal(t, "unavailable engine_unreachable", outcome(execute(t, camunda.Config{URL: hangsUp}, start)))

	server := httptest.NewTLSServer(http.NotFoundHandler())
	url := strings.Replace(server.URL, "://", "://user:hunter2@", 1)
	assert.Equal(t, "unavailable engine_unreachable ended", outcome(execute(t, camunda.Config{URL: url}, start)))
	server.Close()
	err := execute(t, camunda.Config{URL: url}, start)
	assert.Equal(t, "unavailable engine_unreachable ended", outcome(err))
	assert.NotContains(t, err.Error(), "hunter2")
}

func TestAuthenticationAndSerializedVariables(t *testing.T) {
	t.Parallel()
	requests := make(chan [2]string, 1)
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		requests <- [2]string{r.Header.Get("Authorization"), string(body)}
		_, _ = io.WriteString(w, `{"id": "1"}`)
	})
	require.NoError(t, execute(t, camunda.Config{URL: strings.Replace(url, "://", "://a:b%40@", 1)}, start))
	assert.Equal(t, "Basic YTpiQA==", (<-requests)[0])

	c := start
	c.Variables = workflow.Variables{"j": workflow.JSON([]byte(`{"a":1}`)), "o": workflow.Object("java.util.ArrayList", []byte(`[1]`))}
	require.NoError(t, execute(t, camunda.Config{URL: url, Client: &http.Client{Transport: bearer("token")}}, c))
	request := <-requests
	assert.Equal(t, "Bearer token", request[0])
	assert.JSONEq(t, `{"businessKey": "k", "variables": {
		"postern_": {"type": "Boolean", "value": true},
		"j": {"type": "Json", "value": "{\"a\":1}"},
		"o": {"type": "Object", "value": "[1]",
			"valueInfo": {"objectTypeName": "java.util.ArrayList", "serializationDataFormat": "application/json"}}}}`, request[1])
}

func TestNewRefusesBadURLs(t *testing.T) {
	t.Parallel()
	for _, url := range []string{"", "host/engine-rest", "ftp://host", "http://user:1/hunter2@host", "http://host?token=hunter2"} {
		_, err := camunda.New(camunda.Config{URL: url})
		require.Error(t, err, url)
		assert.NotContains(t, err.Error(), "hunter2")
	}
}
