package httpcore

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/verify/webhook"
)

// WebhookOptions are idemhttp.Webhook, which documents them.
type WebhookOptions struct {
	Sender              string
	Secrets, PublicKeys []string
	Tolerance           time.Duration
	VerifyFunc          bool
	VerifyUpstream      bool
}

func (w *WebhookOptions) hasKeys() bool { return len(w.Secrets)+len(w.PublicKeys) > 0 }

func (w *WebhookOptions) isSet() bool {
	return w.Sender != "" || w.hasKeys() || w.VerifyFunc || w.VerifyUpstream
}

func (w *WebhookOptions) check() error {
	switch {
	case webhook.Find(w.Sender) == nil:
		return fmt.Errorf("the webhook sender %q is not one of: %s", w.Sender, strings.Join(webhook.Names(), ", "))
	case w.Tolerance < 0:
		return errors.New("the tolerance for a webhook's timestamp must not be negative")
	}
	return nil
}

func (w *WebhookOptions) checkComplete(hasID bool) error {
	delegated := w.VerifyFunc || w.VerifyUpstream
	switch {
	case w.Sender == "" && !hasID:
		return errors.New("the webhook strategy needs a sender, such as stripe, or else the source of the event's id, such as json:id")
	case w.Sender == "" && w.hasKeys():
		return errors.New("a secret or a public key needs a sender, whose way of signing is known: name one, or leave verifying to the upstream")
	case w.hasKeys() && delegated || w.VerifyFunc && w.VerifyUpstream:
		return errors.New("the webhook is to be verified in two ways: choose one")
	case w.Sender == "" && !delegated:
		return errors.New("nothing verifies this webhook: if the application does, say so with verify: upstream, or in Go give a Verify function")
	case !w.hasKeys() && !delegated:
		return fmt.Errorf("nothing verifies this webhook: give the secret or public key of %s, or leave that to the application with verify: upstream", w.Sender)
	}
	_, err := w.verifier()
	return err
}

func (w *WebhookOptions) verifier() (*webhook.Verifier, error) {
	if w.Sender == "" || !w.hasKeys() {
		return nil, nil
	}
	return webhook.NewVerifier(webhook.Find(w.Sender), w.Secrets, w.PublicKeys, cmp.Or(w.Tolerance, 5*time.Minute))
}

// DestinationScope returns the parts of a scope that say where a request goes, and so apply to a webhook too.
func DestinationScope(scope []string) []string {
	var kept []string
	for _, text := range scope {
		if source, _ := ParseSource(text); source.Name("header") == "Host" || source.kind == "query" {
			kept = append(kept, text)
		}
	}
	return kept
}

// errHandshake says that a delivery passes, since it is of a kind that has no id.
var errHandshake = errors.New("a handshake")

// readDelivery verifies before all else, so that a forgery never touches the event's record.
func (x *Exchange) readDelivery() (err error) {
	c, r, d := x.core, &x.request, &x.delivery
	*d = webhook.Delivery{Request: x.req, Body: x.parts.Body, Whole: &x.spool, IDFields: c.idFields}
	defer func() {
		*d = webhook.Delivery{}
		x.spool.dropWhole()
	}()
	if err := x.verify(); err != nil {
		return err
	}
	if len(c.id) > 0 {
		err = x.readID()
	} else if id, ok, several := only(c.sender.ID(d)); ok {
		r.Op, r.Key = fingerprint.CleanPath(x.parts.Path), id
	} else {
		err = refuseID(c.sender.IDPlace, several)
	}
	if errors.Is(err, idem.ErrKeyMissing) && c.sender.Handshake != nil && c.sender.Handshake(d) {
		return errHandshake
	} else if err == nil {
		r.Scope, err = x.scope()
	}
	return err
}

func (x *Exchange) verify() error {
	c := x.core
	if c.options.Webhook.VerifyFunc {
		body, err := x.spool.Behind("")
		if err != nil {
			return err
		} else if err := x.req.Verify(body); err != nil {
			// Its text is not shown, since it may hold the signature that was expected.
			return errSignature("the application's check refused it", err)
		}
	}
	if c.verifier == nil {
		return nil
	}
	err := c.verifier.Verify(&x.delivery)
	if why, rejected := errors.AsType[webhook.Rejection](err); rejected {
		return errSignature(string(why), nil)
	} else if _, refused := errors.AsType[*idem.Error](err); err != nil && !refused {
		return x.spool.failed(err)
	}
	return err
}

func errSignature(why string, cause error) *idem.Error {
	return &idem.Error{Code: idem.ErrSignatureInvalid, Err: cause, Detail: "This delivery was not accepted: " + why +
		". Check the endpoint's secret or public key, and that nothing on the way changes the body."}
}

// acknowledged reports whether the sender will take the response for a success.
func (x *Exchange) acknowledged() bool {
	sender := x.core.sender
	success := sender.Acknowledges(x.status, func() []byte { return x.response().Body })
	if !success && x.status/100 == 2 {
		x.core.log.Warn("the response is not the sender's form of success, so the event will be delivered and run again",
			"sender", sender.Name, "path", x.parts.Path, "status", x.status)
	}
	return success
}
