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
	// StrategyKey goes by the Idempotency-Key header.
	StrategyKey Strategy = "key"
	// StrategyToken goes by a one-time token.
	StrategyToken Strategy = "token"
	// StrategyDigest goes by the caller and the request's content.
	StrategyDigest Strategy = "digest"
	// StrategyResource goes by the path and an id in the request.
	StrategyResource Strategy = "resource"
	// StrategyWebhook goes by the path and the sender's event id.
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

func (g *Guard) errDuplicate() *idem.Error {
	detail := "This request has already been handled, and was not run again."
	switch g.options.Strategy {
	case StrategyKey:
		detail += " Use a new key only for a new operation."
	case StrategyDigest:
		detail = "An identical request has been made recently, so this one was not run. Check whether the first took effect. " +
			"To do the same again on purpose, change something in the request, or wait."
	}
	return &idem.Error{Code: idem.ErrDuplicate, Detail: detail}
}

// reword fits the engine's refusals, which speak of keys, to callers who have none.
func (g *Guard) reword(err error) error {
	strategy := g.options.Strategy
	refusal, ok := errors.AsType[*idem.Error](err)
	if !ok || strategy == StrategyKey {
		return err
	}
	reworded := *refusal
	switch code := refusal.Code; {
	case strategy == StrategyDigest && (code == idem.ErrCallerMismatch || code == idem.ErrKeyReused):
		return g.errDuplicate()
	case code == idem.ErrCallerMismatch:
		reworded.Detail = "The first request of this kind came with other credentials or for another account, and may have succeeded. Look its result up."
	case code == idem.ErrKeyReused && strategy == StrategyToken:
		reworded.Detail = "This form has already been sent with other content. Check what became of that, and load the form afresh to send another."
	case code == idem.ErrKeyReused:
		reworded.Detail = "This id was first sent with different content. Repeat that request unchanged, or use a new id for a new one."
	case code == idem.ErrInProgress:
		reworded.Detail = "The first copy of this request is still being handled. Send it again shortly, unchanged."
	case code == idem.ErrOutcomeUnknown && !refusal.Retry:
		reworded.Detail = "This request was started but its outcome was not recorded, so it may or may not have taken effect. Find out before you try anew."
	}
	return &reworded
}
