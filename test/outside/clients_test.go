//go:build unix

package outside_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stripe/stripe-go/v85"

	"github.com/idem/idem/idemclient"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
	"github.com/idem/idem/keygen"
)

// losing returns a way to the gateway that loses the replies to the first two requests.
func losing(t *testing.T, settings string) (r *rig, url string, sent *atomic.Int32) {
	t.Helper()
	r = start(t, settings, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"id":"pi_%d","object":"payment_intent"}`, r.runs.Load())
	})
	proxy, sent := testkit.Must(testserver.NewProxy(strings.TrimPrefix(r.url, "http://"))), new(atomic.Int32)
	t.Cleanup(proxy.Close)
	proxy.LoseReplies(func(request []byte) bool { return strings.HasPrefix(string(request), "POST") && sent.Add(1) <= 2 })
	return r, "http://" + proxy.Address, sent
}

func TestClientsRetryThroughLostRepliesAndTheUpstreamRunsOnce(t *testing.T) {
	plain := func(client *http.Client, headers ...string) func(*testing.T, string) string {
		return func(t *testing.T, url string) string {
			t.Helper()
			return testkit.Send(client, testkit.NewRequest(t.Context(), "POST", url, `{"order_id":7}`, headers...)).Body
		}
	}
	retrying := retryablehttp.NewClient()
	retrying.Logger, retrying.RetryWaitMin = nil, time.Millisecond

	for name, test := range map[string]struct {
		settings string
		pay      func(t *testing.T, url string) string
	}{
		"stripe-go": {"required: true", func(t *testing.T, url string) string {
			t.Helper()
			backends := stripe.NewBackendsWithConfig(&stripe.BackendConfig{
				URL: &url, LeveledLogger: &stripe.LeveledLogger{Level: stripe.LevelNull}, EnableTelemetry: new(false),
			})
			params := &stripe.PaymentIntentCreateParams{Amount: new(int64(2000)), Currency: new("usd")}
			return testkit.Must(stripe.NewClient("sk_test", stripe.WithBackends(backends)).V1PaymentIntents.Create(t.Context(), params)).ID
		}},
		"go-retryablehttp with a key":    {"required: true", plain(retrying.StandardClient(), "Idempotency-Key: "+keygen.UUID())},
		"go-retryablehttp without a key": {"strategy: resource\nid: json:order_id", plain(retrying.StandardClient())},
		"idemclient":                     {"required: true", plain(idemclient.New())},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, url, sent := losing(t, test.settings)
			if got := test.pay(t, url); !strings.Contains(got, "pi_1") || sent.Load() != 3 {
				t.Errorf("got %q after %d requests", got, sent.Load())
			}
			r.wantRuns(1)
		})
	}
}
