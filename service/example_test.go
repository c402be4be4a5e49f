package service_test

import (
	"context"
	"log"
	"net/http"

	"github.com/postern/postern/core"
	"github.com/postern/postern/inbox"
	"github.com/postern/postern/service"
)

func ExampleRun() {
	var (
		ctx              context.Context
		relay            *core.Relay
		orders, payments *inbox.Consumer
		source           inbox.Source
		mux              *http.ServeMux
	)
	err := service.Run(ctx, service.Config{
		Relays:    []*core.Relay{relay},
		Consumers: service.Consumers{orders: {source}, payments: nil},
		Listen:    ":8080", Handler: mux,
		Health: ":8081",
	})
	if err != nil {
		log.Fatal(err)
	}
}
