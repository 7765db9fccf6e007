package idemhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/verify/webhook"
)

// Strategy says what makes two requests the same. The methods of [Guard] with these names explain each.
// The text of a strategy is part of the id of each of its records.
type Strategy string

const (
	// StrategyKey matches requests by their Idempotency-Key header.
	StrategyKey Strategy = "key"
	// StrategyToken matches requests by a one-time token.
	StrategyToken Strategy = "token"
	// StrategyDigest matches requests by their caller and their content.
	StrategyDigest Strategy = "digest"
	// StrategyResource matches requests by their path and an id that they carry.
	StrategyResource Strategy = "resource"
	// StrategyWebhook matches deliveries by their path and the sender's event id.
	StrategyWebhook Strategy = "webhook"
	// StrategyOff lets every request pass.
	StrategyOff Strategy = "off"
)

// Strategies returns all strategies.
func Strategies() []Strategy {
	return []Strategy{StrategyKey, StrategyToken, StrategyDigest, StrategyResource, StrategyWebhook, StrategyOff}
}

// derive returns a guard with another strategy. It panics on bad options, as ServeMux.Handle does, because routes are set up once, at the start.
func (g *Guard) derive(strategy Strategy, change func(*Options)) *Guard {
	derived, err := g.With(func(o *Options) {
		o.Strategy, o.ID, o.Webhook = strategy, nil, Webhook{}
		change(o)
	})
	if err != nil {
		panic(err)
	}
	return derived
}

func (o *Options) checkStrategy() error {
	switch strategy := cmp.Or(o.Strategy, StrategyKey); {
	case strategy == StrategyOff:
	case strategy == StrategyDigest && o.Scope == nil && len(o.ScopeFrom) == 0:
		return errors.New("the digest strategy needs a scope that says who the caller is, such as cookie:PHPSESSID or jwt:sub")
	case strategy == StrategyResource && len(o.ID) == 0:
		return errors.New("the resource strategy needs the source of an id, such as json:order_id")
	case strategy == StrategyWebhook:
		return o.Webhook.checkComplete(len(o.ID) > 0)
	case strategy != StrategyResource && len(o.ID) > 0:
		return fmt.Errorf("an id is named, which the %s strategy does not use: choose resource or webhook", strategy)
	case o.Webhook.isSet():
		return fmt.Errorf("a webhook's sender or keys are named, but the strategy is %s, so nothing would be verified", strategy)
	}
	return nil
}

// applyStrategy sets the defaults in which a strategy differs from the engine.
func (o *Options) applyStrategy(engine idem.Policy) {
	p := &o.Policy
	switch o.Strategy {
	case StrategyToken:
		o.StoreCookies = true // a browser sees only the answer to its last click
		p.Retention, p.KeepUnknown = cmp.Or(p.Retention, engine.Retention), cmp.Or(p.KeepUnknown, engine.KeepUnknown)
	case StrategyDigest:
		o.RejectDuplicates = !o.ReplayDuplicates
		p.Retention = cmp.Or(p.Retention, time.Hour)
		p.KeepUnknown = p.Retention
	case StrategyResource:
		p.Retention = cmp.Or(p.Retention, max(30*24*time.Hour, engine.Retention))
	case StrategyWebhook:
		sender := webhook.Find(string(o.Webhook.Sender))
		p.Retention = cmp.Or(p.Retention, max(sender.Retention, engine.Retention))
		p.OnFailure = cmp.Or(p.OnFailure, idem.Rerun)
		p.Wait = min(cmp.Or(p.Wait, engine.Wait), sender.MaxWait)
		if o.InProgressStatus == http.StatusGone {
			o.InProgressStatus = http.StatusConflict
		}
	}
}
