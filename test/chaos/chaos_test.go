package main

import (
	"io"
	"log"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/postern/postern/internal/testsupport/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunRole(roles)
	os.Exit(m.Run())
}

func TestShortRunKeepsThePromises(t *testing.T) {
	o := options{seed: 1, duration: 20 * time.Second, rate: 150, every: time.Second, longest: 3 * time.Second, shared: true}
	result, err := run(t.Context(), t, o, log.New(t.Output(), "", log.Ltime))
	require.NoError(t, err)
	assert.True(t, result.clean(), result)
	assert.Positive(t, result.events)
	assert.Positive(t, result.faults)
}

func TestJudgeFindsEachKindOfFault(t *testing.T) {
	ledger := []entry{
		{Fingerprint: 11, Key: 1, Place: 1, Routes: kafkaRoute},
		{Fingerprint: 12, Key: 1, Place: 2, Routes: kafkaRoute | rabbitRoute},
		{Fingerprint: 10, Key: 1, Place: 0, Routes: kafkaRoute},
		{Fingerprint: 21, Key: 2, Place: 1, Routes: kafkaRoute},
		{Fingerprint: 31, Key: 3, Place: 1, Routes: rabbitRoute},
	}
	for name, test := range map[string]struct {
		witness witness
		want    verdict
	}{
		"keys interleave":             {witness{seen: []int64{11, 21, 12, 10}}, verdict{}},
		"a broker may repeat":         {witness{seen: []int64{11, 12, 11, 10, 21}}, verdict{}},
		"an effect may not":           {witness{seen: []int64{11, 12, 11, 10, 21}, once: true}, verdict{double: 1}},
		"missing":                     {witness{seen: []int64{12, 10}}, verdict{lost: 2}},
		"never committed":             {witness{seen: []int64{11, 12, 10, 21, 99}}, verdict{invented: 1}},
		"from another route":          {witness{seen: []int64{11, 12, 10, 21, 31}}, verdict{invented: 1}},
		"a repeat mends no disorder":  {witness{seen: []int64{12, 11, 12, 10, 21}}, verdict{disorder: 1}},
		"set aside, and late":         {witness{seen: []int64{12, 11, 10, 21}, setAside: []int64{11}}, verdict{}},
		"set aside, and twice":        {witness{seen: []int64{11, 12, 11, 10, 21}, setAside: []int64{11}, once: true}, verdict{double: 1}},
		"set aside, and lost":         {witness{seen: []int64{12, 10, 21}, setAside: []int64{11}}, verdict{lost: 1}},
		"invalidations need no order": {witness{seen: []int64{12, 11, 10, 21}, unordered: true}, verdict{}},
	} {
		t.Run(name, func(t *testing.T) {
			var got verdict
			test.witness.route = kafkaRoute
			got.judge(ledger, test.witness)
			assert.Equal(t, test.want.String(), got.String())
			assert.Equal(t, len(got.examples) == 0, got.clean())
		})
	}
}

func TestGrowthIsToldFromWarmingUpAndSpikes(t *testing.T) {
	s := series{}
	for i := range 180 {
		s["leaked goroutines"] = append(s["leaked goroutines"], float64(50+i))
		s["warm heap MB"] = append(s["warm heap MB"], float64(min(i, 50)))
		s["spiky rows"] = append(s["spiky rows"], float64(i%10/9*i*1000))
	}
	require.EqualError(t, s.report(log.New(io.Discard, "", 0), true), "leaked goroutines grew from 140.0 to 200.0")
}
