package wire

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// whole has a value of its own in every field that travels.
func whole() Event {
	e := Event{Version: 2, AggregateVersion: 1 << 40, OccurredAt: time.Unix(1e9, 123).UTC(), AvailableAt: time.Unix(2e9, 0).UTC()}
	for field, value := range reflect.ValueOf(&e).Elem().Fields() {
		if value.Kind() == reflect.String {
			value.SetString(field.Name + ` "ż" 50%25`)
		}
	}
	return e
}

func TestEveryFieldSurvivesEveryProtocol(t *testing.T) {
	t.Parallel()
	sent := whole()
	for p := range protocols {
		headers := []Header{{Name: ContentType, Value: sent.ContentType}}
		for a, value := range Encode(&sent, time.Time{}) {
			if p == HTTP {
				value = Escape(value, "")
			}
			headers = append(headers, Header{Name: a.Header(p), Value: value})
		}
		assert.Len(t, headers, len(Attributes))
		got, err := Decode(Message{}, headers, Current)
		require.NoError(t, err)
		assert.Equal(t, sent, got, p.Prefix())

		for _, h := range headers {
			assert.True(t, Reserved(h.Name), h.Name)
			if name, ok := AttributeName(h.Name); ok {
				assert.Regexp(t, HeaderPattern(name), strings.ToLower(h.Name))
			}
		}
	}
}

func TestDecoderKeepsNothingOfAnEarlierMessage(t *testing.T) {
	t.Parallel()
	_, err := Decode(Message{}, []Header{{Name: "ce_eventversion", Value: "x"}, {Name: "id", Value: "1"}}, Current)
	require.EqualError(t, err, "the attribute eventversion is not a whole number from 0 to 2147483647")
	e, err := Decode[Header](Message{}, nil, Current)
	require.NoError(t, err)
	assert.Equal(t, Event{Version: 1}, e)
}

func TestManualListsTheAttributes(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/wire-format.md")
	require.NoError(t, err)
	var want, got []string
	for _, a := range Attributes {
		want = append(want, fmt.Sprint(a.Name, " ", [...]string{"", Optional: "agrees", Required: "required"}[a.InEnvelope]))
	}
	_, table, _ := strings.Cut(string(page), "## Attributes")
	table, _, _ = strings.Cut(table, "\n## ")
	for _, row := range regexp.MustCompile("(?m)^\\| `(\\w+)` \\|.*\\| ?(\\w*) \\|$").FindAllStringSubmatch(table, -1) {
		got = append(got, row[1]+" "+row[2])
	}
	assert.Equal(t, want, got)
}
