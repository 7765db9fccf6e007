//go:build unix

package chaos_test

import (
	"fmt"
	"maps"
	"strconv"
)

// products is how many lock names there are. Requests often meet, and a dead gateway's locks do not stop them all.
const products = 32

func testRouteLocks(t *trial) {
	t.wantKept(runRouteLocks(t))
	t.expect(fresh, replayed, lockBusy, outcomeUnknown)
}

// runRouteLocks sends requests through three gateways that take a lock for each request's product.
func runRouteLocks(t *trial) verdict {
	how := gatewayHabits
	how.paths = nil
	for product := range products {
		how.paths = append(how.paths, "/work?product="+strconv.Itoa(product))
	}
	c := startGateways(t, how, "--lock", "query:product")
	t.drive(httpClients, c.useNewKey)
	c.settle(c.stories)
	c.noteStoreFailures()

	// The promises of a lock are about different keys, so each lock gets a story that has the runs of all its keys.
	var locks history
	for _, r := range c.allRuns() {
		if locks.of(r.path) == nil {
			locks.begin(r.path, r.path, nil)
		}
		locks.of(r.path).addRun(r)
	}
	found := c.judge(oneRun, oneAnswer, noGuess, noMixUp)
	maps.Copy(found, locks.judge(oneHolder, tokensRise))
	return found
}

var (
	oneHolder  = promise{"one holder of a route's lock", holdersOverlapped}
	tokensRise = promise{"fencing tokens rise", tokenDidNotRise}
)

// holdersOverlapped goes by tokens and not by the order of arrival, because a fault can deliver an earlier holder's request late.
func holdersOverlapped(s *story) string {
	for earlier, later := range pairs(s.runs) {
		if earlier.token < later.token && later.at < earlier.protectedUntil() {
			return fmt.Sprintf("request %s ran while request %s was running within its timeout", later.request, earlier.request)
		}
	}
	return ""
}

func tokenDidNotRise(s *story) string {
	for a, b := range pairs(s.runs) {
		if a.token == b.token || a.at < b.sent && b.token < a.token {
			return fmt.Sprintf("request %s had the token %d, and then request %s had %d", a.request, a.token, b.request, b.token)
		}
	}
	return ""
}
