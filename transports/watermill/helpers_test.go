package watermill_test

import (
	"github.com/ThreeDotsLabs/watermill/message"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/postern/postern/core"
	"github.com/postern/postern/transports/watermill"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newMessage(uuid, payload string, metadata ...string) *message.Message {
	msg := message.NewMessage(uuid, []byte(payload))
	for i := 0; i < len(metadata); i += 2 {
		msg.Metadata[metadata[i]] = metadata[i+1]
	}
	return msg
}

func newOutbox(routes ...core.Route) *watermill.Outbox {
	if len(routes) == 0 {
		routes = []core.Route{{Name: "out"}}
	}
	return must(watermill.NewOutbox(watermill.OutboxConfig{Writer: core.WriterConfig{Source: "shop", Routes: routes}}))
}
