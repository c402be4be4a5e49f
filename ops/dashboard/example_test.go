package dashboard_test

import (
	"errors"
	"log"
	"net/http"

	"github.com/postern/postern/ops"
	"github.com/postern/postern/ops/dashboard"
)

type staff struct {
	Email  string
	OnCall bool
}

func ExampleNew() {
	var (
		mux      *http.ServeMux
		client   *ops.Client
		signedIn func(*http.Request) (staff, bool) // your application's own
	)
	handler, err := dashboard.New(dashboard.Config{
		Client: client,
		Authorize: func(r *http.Request) (dashboard.Access, error) {
			user, ok := signedIn(r)
			if !ok {
				return dashboard.Access{}, errors.New("not signed in")
			}
			return dashboard.Access{Actor: user.Email, Repair: user.OnCall}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("/admin/postern/", handler)
}
