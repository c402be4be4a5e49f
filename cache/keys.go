package cache

import (
	"encoding/json"
	"slices"
	"strings"
)

// decodeKeys reads a payload as a JSON array of keys, none of them empty. It
// reuses the memory of keys.
func decodeKeys(keys []string, payload []byte) ([]string, bool) {
	if plain, ok := plainKeys(keys[:0], string(payload)); ok {
		return plain, true
	}
	var decoded []string
	err := json.Unmarshal(payload, &decoded)
	return decoded, err == nil && decoded != nil && !slices.Contains(decoded, "")
}

// plainKeys takes a compact array of ASCII keys without escapes, which is nearly
// every payload. Decoding it as JSON would cost more than unlinking its keys.
func plainKeys(keys []string, payload string) ([]string, bool) {
	list, opened := strings.CutPrefix(payload, `["`)
	list, closed := strings.CutSuffix(list, `"]`)
	if !opened || !closed {
		return nil, false
	}
	for key := range strings.SplitSeq(list, `","`) {
		if key == "" || strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' || r == '"' || r == '\\' }) {
			return nil, false
		}
		keys = append(keys, key)
	}
	return keys, true
}
