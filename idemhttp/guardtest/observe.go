package guardtest

import (
	"net/http"
	"regexp"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func observed(s *suite) {
	engine := testkit.NewInstance(s, s.store, idem.Options{}).Engine
	events := testkit.Observe(engine)
	s.startOn(engine, idemhttp.Options{Required: true}, func(c Call) {
		switch string(c.Body()) {
		case "panic":
			panic("the card reader is on fire")
		case "502":
			c.Send(http.StatusBadGateway, "")
		default:
			created(c)
		}
	})
	s.post()
	s.post()
	s.send("POST", "/items/7", `{ "amount": 1 }`, theKey)
	s.send("POST", "/items/8", "{}", theKey)
	s.send("POST", "/items/9", "{}")
	s.send("POST", "/items/10", "panic", "Idempotency-Key: a")
	s.send("POST", "/items/11", "502", "Idempotency-Key: b")
	s.startOn(engine, idemhttp.Options{}, created)
	s.send("PUT", "/items/12", "{}")
	for _, event := range events.Want(s, "executed", "replayed", "replayed", "key-reused", "key-missing", "outcome-unknown", "outcome-unknown") {
		if !regexp.MustCompile(`^/items/(\{id\}|:id)$`).MatchString(event.Route) || event.Strategy != "key" {
			s.Errorf("%s has the route %q and the strategy %q", event.Outcome, event.Route, event.Strategy)
		}
	}
}
