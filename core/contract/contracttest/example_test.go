package contracttest_test

import (
	"testing"

	"github.com/postern/postern/core/contract/contracttest"
)

func ExampleCheck() {
	var t *testing.T // of the consumer's test
	mux := consumer()

	contracttest.Check(t, mux, contracttest.Load(t, "testdata/quote-service.json")...)
}
