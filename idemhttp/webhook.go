package idemhttp

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/verify/webhook"
)

// Webhook returns a guard that verifies each delivery, and runs each event until the handler has
// acknowledged it. id names the sources of the event's id, where that is not the sender's usual one.
//
// It panics if the webhook is not fully described, as when its secret is empty. [Guard.With] returns that error instead.
func (g *Guard) Webhook(webhook Webhook, id ...string) *Guard {
	return g.derive(StrategyWebhook, func(o *Options) { o.Webhook, o.ID = webhook, id })
}

// Webhook describes the deliveries to one route. It needs one way to verify them:
// keys, Verify or VerifyUpstream. With no Sender it also needs Options.ID.
//
// A webhook has no logged-in caller. So when a webhook's guard is derived from another guard, it inherits only
// the "header:Host" and "query:" sources of the scope. To give it another scope, call [Guard.With] afterwards. It also
// does not inherit RejectDuplicates, or a retention that is shorter than the sender's retries.
type Webhook struct {
	// Sender determines where the event's id is, how deliveries are signed, and which response counts as a success.
	Sender Sender
	// Secrets are written as the sender's dashboard shows them. Any one may match, so that they can be rotated.
	Secrets []string
	// PublicKeys are the sender's: PEM keys or certificates, bare base64, or whpk_ keys. Any may match.
	PublicKeys []string
	// Tolerance is how far a signed timestamp may be from now. Default: 5 min.
	Tolerance time.Duration
	// Verify returns an error for a delivery that is not the sender's. It must not keep or change body.
	Verify func(r *http.Request, body []byte) error
	// VerifyUpstream says that the handler verifies, and answers a forgery with anything but a success.
	VerifyUpstream bool
}

// Sender names a provider whose webhooks idem knows.
type Sender string

// The senders.
const (
	Stripe           Sender = "stripe"
	GitHub           Sender = "github"
	Shopify          Sender = "shopify"
	StandardWebhooks Sender = "standard" // and Svix
	Slack            Sender = "slack"
	WeChatPayV2      Sender = "wechatpay-v2"
	WeChatPayV3      Sender = "wechatpay-v3"
	Alipay           Sender = "alipay"
)

// dropInherited removes from a webhook's options the inherited ones that were meant for the callers of an API.
func (o *Options) dropInherited(parent *Options) {
	o.ScopeTrusted = false
	if parent.Scope != nil {
		o.Scope = nil
	}
	if slices.Equal(o.ScopeFrom, parent.ScopeFrom) {
		o.ScopeFrom = httpsyntax.DestinationScope(o.ScopeFrom)
	}
	o.RejectDuplicates = o.RejectDuplicates && !parent.RejectDuplicates
	if sender := webhook.Find(string(o.Webhook.Sender)); sender != nil && o.Policy.Retention == parent.Policy.Retention && o.Policy.Retention < sender.Retention {
		o.Policy.Retention = 0
	}
}

func (w *Webhook) hasKeys() bool { return len(w.Secrets)+len(w.PublicKeys) > 0 }

func (w *Webhook) isSet() bool {
	return w.Sender != "" || w.hasKeys() || w.Verify != nil || w.VerifyUpstream
}

func (w *Webhook) check() error {
	switch {
	case webhook.Find(string(w.Sender)) == nil:
		return fmt.Errorf("the webhook sender %q is not one of: %s", w.Sender, strings.Join(webhook.Names(), ", "))
	case w.Tolerance < 0:
		return errors.New("the tolerance for a webhook's timestamp must not be negative")
	}
	return nil
}

func (w *Webhook) checkComplete(hasID bool) error {
	delegated := w.Verify != nil || w.VerifyUpstream
	switch {
	case w.Sender == "" && !hasID:
		return errors.New("the webhook strategy needs a sender, such as stripe, or else the source of the event's id, such as json:id")
	case w.Sender == "" && w.hasKeys():
		return errors.New("a secret or a public key needs a sender, whose way of signing is known: name one, or leave verifying to the upstream")
	case w.hasKeys() && delegated || w.Verify != nil && w.VerifyUpstream:
		return errors.New("the webhook is to be verified in two ways: choose one")
	case w.Sender == "" && !delegated:
		return errors.New("nothing verifies this webhook: if the application does, say so with verify: upstream, or in Go give a Verify function")
	case !w.hasKeys() && !delegated:
		return fmt.Errorf("nothing verifies this webhook: give the secret or public key of %s, or leave that to the application with verify: upstream", w.Sender)
	}
	_, err := w.verifier()
	return err
}

func (w *Webhook) verifier() (*webhook.Verifier, error) {
	if w.Sender == "" || !w.hasKeys() {
		return nil, nil
	}
	return webhook.NewVerifier(webhook.Find(string(w.Sender)), w.Secrets, w.PublicKeys, cmp.Or(w.Tolerance, 5*time.Minute))
}

// errHandshake says that a delivery is a handshake, such as Slack's url_verification. It has no event id, so it passes to the handler without a record.
var errHandshake = errors.New("a handshake")

// readDelivery verifies a delivery and reads its event id. It verifies first, so that a forgery never touches the event's record.
func (x *exchange) readDelivery() (err error) {
	g, r, d := x.guard, &x.request, &x.delivery
	*d = webhook.Delivery{Request: x.req, Body: x.parts.Body, Whole: &x.spool, IDFields: g.idFields}
	defer func() {
		*d = webhook.Delivery{}
		x.spool.dropWhole()
	}()
	if err := x.verify(); err != nil {
		return err
	}
	if len(g.id) > 0 {
		err = x.readID()
	} else if id, ok, several := only(g.sender.ID(d)); ok {
		r.Op, r.Key = fingerprint.CleanPath(x.parts.Path), id
	} else {
		err = refuseID(g.sender.IDPlace, several)
	}
	if errors.Is(err, idem.ErrKeyMissing) && g.sender.Handshake != nil && g.sender.Handshake(d) {
		return errHandshake
	} else if err == nil {
		r.Scope, err = x.scope()
	}
	return err
}

func (x *exchange) verify() error {
	g := x.guard
	if g.options.Webhook.Verify != nil {
		body, err := x.spool.WithPrefix("")
		if err != nil {
			return err
		} else if err := g.options.Webhook.Verify(x.req.Describe(), body); err != nil {
			// The error's text is not sent to the client, since it may hold the signature that was expected.
			return errSignature("the application's check refused it", err)
		}
	}
	if g.verifier == nil {
		return nil
	}
	err := g.verifier.Verify(&x.delivery)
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
func (x *exchange) acknowledged() bool {
	sender := x.guard.sender
	success := sender.Acknowledges(x.status, func() []byte { return x.response().Body })
	if !success && x.status/100 == 2 {
		x.guard.log.Warn("the response is not the sender's form of success, so the event will be delivered and run again",
			"sender", sender.Name, "path", x.parts.Path, "status", x.status)
	}
	return success
}
