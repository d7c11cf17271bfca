package gulohttp_test

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
	gulohttp "github.com/gulobus/gulo/transports/http"
	"github.com/gulobus/gulo/transports/http/httpdedup"
)

var secret = []byte("shared with the provider")

// snippet:start hooks
func provider(*http.Request) (message.Caller, error) { return message.Caller{ID: "provider"}, nil }

func checkSignature(r *http.Request, body []byte) error {
	sent, err := hex.DecodeString(r.Header.Get("Signature"))
	mac := hmac.New(sha256.New, secret)
	mac.Write(body)
	if err != nil || !hmac.Equal(sent, mac.Sum(nil)) {
		return errors.New("the signature does not match")
	}
	return nil
}

func eventID(_ *http.Request, body []byte) (string, error) {
	var event struct{ ID string }
	err := json.Unmarshal(body, &event)
	return event.ID, err
}

// snippet:end

func sign(body string) string {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte(body))
	return hex.EncodeToString(mac.Sum(nil))
}

// deliver sends one event three times: with a wrong signature, and twice with the right one.
func deliver(url string) {
	const event = `{"id": "evt_1", "cents": 500, "added_last_week": true}`
	for _, signature := range []string{sign("another body"), sign(event), sign(event)} {
		request, err := http.NewRequestWithContext(context.Background(), http.MethodPost, url, strings.NewReader(event))
		check(err)
		request.Header, request.Close = http.Header{"Signature": {signature}}, true
		response, err := http.DefaultClient.Do(request)
		check(err)
		check(response.Body.Close())
		fmt.Println(response.StatusCode)
	}
}

func ExampleVerify() {
	// snippet:start endpoint
	webhook := gulohttp.Enqueue[Pay]("/webhooks/payments",
		gulohttp.Caller(provider),
		gulohttp.Verify(checkSignature),
		gulohttp.Key(eventID),
		gulohttp.AllowUnknownMembers(),
		gulohttp.Dedup(dedup.Deduplicated(dedup.Window(7*24*time.Hour))),
		gulohttp.DuplicateStatus(http.StatusOK),
	)
	// snippet:end
	withServer(webhook, func(_ *bus.Bus, url string) { deliver(url + "/webhooks/payments") })
	// Output:
	// 401
	// 202
	// 200
}

func Example_webhookMiddleware() {
	withServer(gulohttp.Post[Pay, string]("/payments"), func(b *bus.Bus, _ string) {
		engine := b.Engine()
		// snippet:start middleware
		guard, err := httpdedup.Middleware(engine, "POST /webhooks/payments", dedup.Deduplicated(), httpdedup.Options{
			Caller: provider, Verify: checkSignature, Key: eventID, DuplicateStatus: http.StatusOK,
		})
		// snippet:end
		check(err)
		own := httptest.NewServer(guard(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })))
		defer own.Close()
		deliver(own.URL + "/webhooks/payments")
	})
	// Output:
	// 401
	// 204
	// 200
}
