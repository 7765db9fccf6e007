package httpcore

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/verify/webhook"
)

// Strategy says what makes two requests the same. Its text is part of each record's id.
type Strategy string

// The strategies.
const (
	Key      Strategy = "key"
	Token    Strategy = "token"
	Digest   Strategy = "digest"
	Resource Strategy = "resource"
	Webhook  Strategy = "webhook"
	Off      Strategy = "off"
)

// Strategies lists them all.
func Strategies() []Strategy { return []Strategy{Key, Token, Digest, Resource, Webhook, Off} }

func (o *Options) checkStrategy() error {
	switch strategy := cmp.Or(o.Strategy, Key); {
	case strategy == Off:
	case strategy == Digest && !o.ScopeFunc && len(o.ScopeFrom) == 0:
		return errors.New("the digest strategy needs a scope that says who the caller is, such as cookie:PHPSESSID or jwt:sub")
	case strategy == Resource && len(o.ID) == 0:
		return errors.New("the resource strategy needs the source of an id, such as json:order_id")
	case strategy == Webhook:
		return o.Webhook.checkComplete(len(o.ID) > 0)
	case strategy != Resource && len(o.ID) > 0:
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
	case Token:
		o.StoreCookies = true // a browser sees only the answer to its last click
		p.Retention, p.KeepUnknown = cmp.Or(p.Retention, engine.Retention), cmp.Or(p.KeepUnknown, engine.KeepUnknown)
	case Digest:
		o.RejectDuplicates = !o.ReplayDuplicates
		p.Retention = cmp.Or(p.Retention, time.Hour)
		p.KeepUnknown = p.Retention
	case Resource:
		p.Retention = cmp.Or(p.Retention, max(30*24*time.Hour, engine.Retention))
	case Webhook:
		sender := webhook.Find(o.Webhook.Sender)
		p.Retention = cmp.Or(p.Retention, max(sender.Retention, engine.Retention))
		p.OnFailure = cmp.Or(p.OnFailure, idem.Rerun)
		p.Wait = min(cmp.Or(p.Wait, engine.Wait), sender.MaxWait)
		if o.InProgressStatus == http.StatusGone {
			o.InProgressStatus = http.StatusConflict
		}
	}
}

// readID names the record by the path and the values of the id's sources.
func (x *Exchange) readID() (err error) {
	r := &x.request
	r.Op = fingerprint.CleanPath(x.parts.Path)
	if r.Key, err = x.join(x.core.id, refuseID); x.core.secretID {
		r.Key = idem.Conceal(r.Key)
	}
	return err
}

func refuseID(place string, several bool) error { return refuseName(place, several, "is its id") }

func refuseName(place string, several bool, role string) error {
	if several {
		return &idem.Error{Code: idem.ErrKeyInvalid, Detail: "This request has several values for " + place + ", which " + role + ". Send one."}
	}
	return &idem.Error{Code: idem.ErrKeyMissing, Detail: "This request has no readable " + place +
		", which " + role + ". Check that it is there, and that the body is well-formed and not compressed."}
}

func (c *Core) errDuplicate() *idem.Error {
	detail := "This request has already been handled, and was not run again."
	switch c.options.Strategy {
	case Key:
		detail += " Use a new key only for a new operation."
	case Digest:
		detail = "An identical request has been made recently, so this one was not run. Check whether the first took effect. " +
			"To do the same again on purpose, change something in the request, or wait."
	}
	return &idem.Error{Code: idem.ErrDuplicate, Detail: detail}
}

// reword fits the engine's refusals, which speak of keys, to callers who have none.
func (c *Core) reword(err error) error {
	strategy := c.options.Strategy
	refusal, ok := errors.AsType[*idem.Error](err)
	if !ok || strategy == Key {
		return err
	}
	reworded := *refusal
	switch code := refusal.Code; {
	case strategy == Digest && (code == idem.ErrCallerMismatch || code == idem.ErrKeyReused):
		return c.errDuplicate()
	case code == idem.ErrCallerMismatch:
		reworded.Detail = "The first request of this kind came with other credentials or for another account, and may have succeeded. Look its result up."
	case code == idem.ErrKeyReused && strategy == Token:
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
