package webhook

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/postern/postern/internal/text"
	"github.com/postern/postern/internal/wire"
)

const (
	headerID        = standardwebhooks.HeaderWebhookID
	headerTimestamp = standardwebhooks.HeaderWebhookTimestamp
	headerSignature = standardwebhooks.HeaderWebhookSignature
	// Standard Webhooks signs only the id, the time and the body. These two
	// list and sign the headers that hold the rest of the event.
	headerCovered        = "postern-signed-headers"
	headerCoverSignature = "postern-signature"

	// minSecretBytes is the least that Standard Webhooks allows.
	minSecretBytes = 24
)

// secret has a key for bodies and another for headers, so that neither
// signature can pass for the other.
type secret struct {
	body, headers *standardwebhooks.Webhook
}

type secrets []secret

func parseSecrets(list string) (secrets, error) {
	var parsed secrets
	for _, encoded := range strings.FieldsFunc(list, func(r rune) bool { return r == ',' || text.Invisible(r) }) {
		s, err := parseSecret(encoded)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, s)
	}
	if list != "" && parsed == nil {
		return nil, secretError("is blank")
	}
	return parsed, nil
}

func parseSecret(encoded string) (s secret, err error) {
	key, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(strings.TrimPrefix(encoded, "whsec_"), "="))
	if err != nil {
		return s, secretError("is not base64")
	}
	if len(key) < minSecretBytes {
		return s, secretError(fmt.Sprintf("has %d bytes, and needs at least %d", len(key), minSecretBytes))
	}
	if s.body, err = standardwebhooks.NewWebhookRaw(key); err != nil {
		return s, err
	}
	// No request carries the time zero, so this signature is never seen.
	derived, err := s.body.Sign(headerCovered, time.Unix(0, 0), nil)
	if err != nil {
		return s, err
	}
	s.headers, err = standardwebhooks.NewWebhookRaw([]byte(derived))
	return s, err
}

func secretError(problem string) error {
	return fmt.Errorf("the Secret %s; make one with: echo whsec_$(openssl rand -base64 32)", problem)
}

// sign adds each secret's signature of the body and of the covered headers.
func (list secrets) sign(header http.Header, eventID string, now time.Time, body []byte, covered []string) error {
	id := wire.Escape(eventID, ".") // Dots separate the signed parts.
	header.Set(headerID, id)
	header.Set(headerTimestamp, strconv.FormatInt(now.Unix(), 10))
	header.Set(headerCovered, strings.Join(covered, " "))

	var err error
	signatures := make([]string, len(list))
	for i, s := range list {
		if signatures[i], err = s.body.Sign(id, now, body); err != nil {
			return err
		}
	}
	header.Set(headerSignature, strings.Join(signatures, " "))

	text := coveredText(header)
	for i, s := range list {
		if signatures[i], err = s.headers.Sign(id, now, text); err != nil {
			return err
		}
	}
	header.Set(headerCoverSignature, strings.Join(signatures, " "))
	return nil
}

// coveredText is what the signature of the headers signs. It starts with the
// body's signature, which ties the headers to that body.
func coveredText(header http.Header) []byte {
	text := append(make([]byte, 0, 1024), header.Get(headerSignature)...)
	for _, name := range coveredNames(header) {
		text = append(append(text, '\n'), name...)
		for _, value := range header.Values(name) {
			text = append(append(text, '\r'), strings.Trim(value, " \t")...) // as HTTP trims it
		}
	}
	return text
}

// coveredNames drops repeats, with which a short list could ask for a huge text.
func coveredNames(header http.Header) []string {
	seen := make(map[string]bool, 32)
	return slices.DeleteFunc(strings.Fields(header.Get(headerCovered)), func(name string) bool {
		name = strings.ToLower(name)
		repeat := seen[name]
		seen[name] = true
		return repeat
	})
}

// verify returns the secret that signed the id, the time and the body.
func (list secrets) verify(header http.Header, body []byte) (secret, error) {
	for _, s := range list {
		switch err := s.body.Verify(body, header); {
		case err == nil:
			return s, nil
		case errors.Is(err, standardwebhooks.ErrMessageTooOld), errors.Is(err, standardwebhooks.ErrMessageTooNew):
			return secret{}, errors.New("webhook-timestamp is more than five minutes from this server's clock")
		}
	}
	return secret{}, errors.New("webhook-signature matches no secret")
}

// covers reports whether s signed the listed headers too.
func (s secret) covers(header http.Header) bool {
	signed := http.Header{}
	signed.Set(headerID, header.Get(headerID))
	signed.Set(headerTimestamp, header.Get(headerTimestamp))
	signed.Set(headerSignature, header.Get(headerCoverSignature))
	return s.headers.VerifyIgnoringTimestamp(coveredText(header), signed) == nil // verify has checked the time.
}
