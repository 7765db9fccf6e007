package idemhttp_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func TestRequiredAppliesToAMethodThatTheRouteNames(t *testing.T) {
	s := newService(t, idemhttp.Options{Required: true}, created)
	onEachRoute, behindOneGuard := http.NewServeMux(), http.NewServeMux()
	for _, pattern := range []string{"DELETE /orders/{id}", "PUT\t/orders/{id}", "/other"} {
		onEachRoute.Handle(pattern, s.handler)
		behindOneGuard.HandleFunc(pattern, created)
	}
	for _, s.handler = range []http.Handler{onEachRoute, s.guard.Wrap(behindOneGuard)} {
		for _, method := range []string{"DELETE", "PUT"} {
			s.send(method, "/orders/7", "").WantRefusal(t, 400, "key-missing", false)
			s.send(method, "/other", "").WantFresh(t, 201)
		}
	}

	named := newService(t, idemhttp.Options{Required: true, Route: "DELETE /orders"}, created)
	named.send("DELETE", "/orders", "").WantRefusal(t, 400, "key-missing", false)
	named.send("DELETE", "/orders", "", "Idempotency-Key: k").WantFresh(t, 201)
}

func TestOptionWithoutEffectIsRefusedUnlessInherited(t *testing.T) {
	s := newService(t, idemhttp.Options{}, created)
	hook := idemhttp.Webhook{Sender: idemhttp.GitHub, Secrets: []string{"s"}}
	for name, options := range map[string]idemhttp.Options{
		"Required":           {Strategy: idemhttp.StrategyToken, Required: true},
		"KeyHeader":          {Strategy: idemhttp.StrategyResource, ID: []string{"json:id"}, KeyHeader: "X-Request-Id"},
		"Ignore":             {Strategy: idemhttp.StrategyWebhook, Webhook: hook, Ignore: []string{"json:a"}},
		"Policy.KeepUnknown": {Strategy: idemhttp.StrategyDigest, ScopeFrom: []string{"header:A"}, Policy: idem.Policy{KeepUnknown: time.Hour}},
		"StoreCookies":       {RejectDuplicates: true, StoreCookies: true},
		"Webhook.Tolerance":  {Webhook: idemhttp.Webhook{Tolerance: time.Minute}},
		"Webhook":            {Strategy: idemhttp.StrategyOff, Webhook: hook},
		"Outcome":            {Strategy: idemhttp.StrategyOff, Outcome: func(idemhttp.Response) idemhttp.Outcome { return idemhttp.Store }},
	} {
		_, fromNew := idemhttp.New(s.Engine, options)
		_, fromWith := s.guard.With(func(o *idemhttp.Options) { *o = options })
		for _, err := range []error{fromNew, fromWith, options.Validate()} {
			if err == nil || !strings.Contains(err.Error(), "the option "+name+" has no effect") {
				t.Errorf("%s gave %v", name, err)
			}
		}
	}

	parent := testkit.Must(idemhttp.New(s.Engine, idemhttp.Options{
		Required: true, Ignore: []string{"json:a"}, Outcome: func(idemhttp.Response) idemhttp.Outcome { return idemhttp.Store },
	}))
	if _, err := parent.Token().Webhook(hook).With(func(o *idemhttp.Options) { o.Strategy = idemhttp.StrategyOff }); err != nil {
		t.Errorf("inherited options gave %v", err)
	}
}
