// Package connecttest drives a test's Kafka Connect worker through its REST API.
package connecttest

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"

	"github.com/postern/postern/internal/testsupport/testenv"
)

// Create posts a debezium.Connector, a type that this module cannot import.
func Create(t testenv.TB, connect *testenv.Connect, connector any) {
	t.Helper()
	body, _ := json.Marshal(connector) // Strings always encode.
	call(t, http.MethodPost, connect.URL+"/connectors", body)
}

// Delete removes a connector.
func Delete(t testenv.TB, connect *testenv.Connect, name string) {
	t.Helper()
	Order(t, connect, http.MethodDelete, name)
}

// Order makes a request without a body, to a path below /connectors.
func Order(t testenv.TB, connect *testenv.Connect, method, path string) {
	t.Helper()
	call(t, method, connect.URL+"/connectors/"+path, nil)
}

// call repeats a request while the worker is rebalancing.
func call(t testenv.TB, method, url string, body []byte) {
	t.Helper()
	testenv.Eventually(t, "Connect to accept "+method+" "+url, func() bool {
		status, reply, err := send(method, url, body)
		if err != nil || status >= http.StatusBadRequest && status != http.StatusConflict && status != http.StatusInternalServerError {
			t.Fatalf("%s %s: %d %s %v", method, url, status, reply, err)
		}
		return status < http.StatusBadRequest
	})
}

func send(method, url string, body []byte) (status int, reply []byte, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Close = true // The worker may be killed before the next request.
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(response.Body)
	return response.StatusCode, reply, err
}
