package idemmq_test

import (
	"context"
	"crypto/sha256"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/internal/testkit"
)

func TestEachConsumerHandlesAMessageOnceAndAFailureRunsAgain(t *testing.T) {
	inBubble(t, func(r rig) {
		billing, mail := r.consumer(options{Name: "billing"}), r.consumer(options{Name: "mail"})
		billing.wantRetry(m1, fail, errClosed)
		mail.wantRun(m1)
		billing.wantRun(m1)
		billing.wantSkip(m1)
		mail.wantSkip(m1)
	})
}

func TestMessagesThatShareOnlyPartOfAnIdentityAllRun(t *testing.T) {
	inBubble(t, func(r rig) {
		c := r.consumer(options{})
		all := []message{
			{Source: "orders", ID: "1"}, {Source: "refunds", ID: "1"}, {Source: "orders", ID: "1", Handler: "mail"},
			{Source: "orders", Position: "1"}, {Source: "refunds", Position: "1"},
		}
		for _, m := range all {
			c.wantRun(m)
		}
		for _, m := range all {
			c.wantSkip(m)
		}
		c.wantSkip(message{Source: "orders", ID: "1", Position: "2"})
	})
}

func TestSourceOptionJoinsIDsButNeverPositions(t *testing.T) {
	inBubble(t, func(r rig) {
		c := r.consumer(options{Source: "orders"})
		c.wantRun(message{Source: "orders", ID: "1"})
		c.wantSkip(message{Source: "orders-retry", ID: "1"})
		c.wantRun(message{Source: "orders", Position: "1"})
		c.wantRun(message{Source: "orders-retry", Position: "1"})
	})
}

func TestKnownIDWithOtherContentIsNeitherRunNorSkipped(t *testing.T) {
	inBubble(t, func(r rig) {
		strict, lax := r.consumer(options{}), r.consumer(options{Name: "lax", IDOnly: true})
		first := message{ID: "1", Envelope: []string{"paid"}, Payload: []byte("7")}
		strict.wantRun(first)
		lax.wantRun(first)
		for _, other := range []message{
			{ID: "1", Envelope: []string{"paid"}, Payload: []byte("8")},
			{ID: "1", Envelope: []string{"refunded"}, Payload: []byte("7")},
			{ID: "1", Envelope: []string{"pai"}, Payload: []byte("d7")},
		} {
			strict.wantRetry(other, strict.mustNotRun, idem.ErrKeyReused)
			lax.wantSkip(other)
		}
		lax.wantRun(message{Position: "1", Payload: []byte("7")})
		lax.wantRetry(message{Position: "1", Payload: []byte("8")}, lax.mustNotRun, idem.ErrKeyReused)
	})
}

func TestMessageWithoutAnIDIsKeptAndNeverBecomesAKey(t *testing.T) {
	inBubble(t, func(r rig) {
		for _, test := range []struct {
			id      func(message) string
			message message
		}{
			{nil, message{}},
			{nil, message{ID: " \t"}},
			{func(message) string { return "" }, message{ID: "1", Position: "1"}},
			{func(m message) string { return m.Envelope[0] }, m1},
		} {
			c := r.consumer(options{ID: test.id})
			if outcome := c.wantRetry(test.message, c.mustNotRun, idem.ErrKeyMissing); outcome.Delay != 30*time.Second {
				r.Errorf("it comes again after %v", outcome.Delay)
			}
		}
		if r.Link.Calls("Claim") > 0 || strings.Count(r.Logs.String(), "level=ERROR") != 4 || !r.Logs.Has("Options.ID") {
			r.Errorf("%d claims, and the log is:\n%s", r.Link.Calls("Claim"), r.Logs)
		}
	})
}

func TestRetention(t *testing.T) {
	const day = 24 * time.Hour
	for name, test := range map[string]struct{ engine, consumer, want time.Duration }{
		"default":         {0, 0, 7 * day},
		"engine's longer": {30 * day, 0, 30 * day},
		"own":             {30 * day, time.Hour, time.Hour},
		"forever":         {0, idem.Forever, 250 * 365 * day},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r rig) {
				engine := testkit.NewInstance(r.T, r.store, idem.Options{Policy: idem.Policy{Retention: test.engine}}).Engine
				newConsumer(r.T, engine, options{Policy: idem.Policy{Retention: test.consumer}}).wantRun(m1)
				record := testkit.Must(r.store.Get(r.Context(), idem.Identity{Strategy: "message", Op: "billing", Scope: "orders", Key: "m1"}.ID()))
				if kept := time.Until(record.ExpiresAt); kept < test.want || kept > test.want && test.consumer != idem.Forever {
					r.Errorf("it is kept for %v, want %v", kept, test.want)
				}
			})
		})
	}
}

// A change here would make every stored message run again, or be refused.
func TestStoredFormat(t *testing.T) {
	inBubble(t, func(r rig) {
		c := r.consumer(options{Policy: idem.Policy{OnFailure: idem.Hold}})
		c.Handle(r.Context(), message{Source: "orders", Handler: "charge", ID: "m1", Envelope: []string{"paid", ""}, Payload: []byte("7")},
			func(context.Context, message) ([]byte, error) { return []byte("out"), nil })
		c.deliver(message{Source: "orders", Position: "5@9"}, fail)
		for identity, want := range map[idem.Identity]struct{ hashed, result string }{
			{Strategy: "message", Op: "billing/charge", Scope: "orders", Key: "m1"}: {"\x02\x04paid\x007", "\x40out"},
			{Strategy: "position", Op: "billing", Scope: "orders", Key: "5@9"}:      {"\x00", "\x41the bank is closed"},
		} {
			record, sum := testkit.Must(r.store.Get(r.Context(), identity.ID())), sha256.Sum256([]byte(want.hashed))
			if string(record.Result) != want.result || !strings.HasPrefix(string(record.Meta), "\x02"+string(sum[:])) {
				r.Errorf("%+v has the result %q and the meta %q", identity, record.Result, record.Meta)
			}
		}
	})
}

func TestBadOptionsNameTheirField(t *testing.T) {
	inBubble(t, func(r rig) {
		for want, o := range map[string]options{
			"Name is empty":     {Name: " "},
			"without a slash":   {Name: "a/b"},
			"MinBackoff is -1s": {Name: "a", MinBackoff: -time.Second},
			"MaxBackoff is 1s":  {Name: "a", MinBackoff: time.Minute, MaxBackoff: time.Second},
			"Policy: retention": {Name: "a", Policy: idem.Policy{Retention: -1}},
		} {
			if _, err := idemmq.New(r.Engine, o, itself); err == nil || !strings.Contains(err.Error(), want) {
				r.Errorf("want %q, got %v", want, err)
			}
		}
		if _, err := idemmq.New(nil, options{Name: "a"}, itself); err == nil {
			r.Error("it took a nil engine")
		}
	})
}
