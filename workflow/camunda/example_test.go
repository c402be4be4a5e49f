package camunda_test

import (
	"log"
	"net/http"
	"os"

	"github.com/postern/postern/workflow/camunda"
)

type bearer string

func (token bearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}

// A bearer token comes from the client. For one that expires, use the client of
// golang.org/x/oauth2.
func ExampleNew_bearer() {
	engine, err := camunda.New(camunda.Config{
		URL:    os.Getenv("CAMUNDA_URL"),
		Client: &http.Client{Transport: bearer(os.Getenv("CAMUNDA_TOKEN"))},
	})
	if err != nil {
		log.Fatal(err)
	}
	_ = engine
}
