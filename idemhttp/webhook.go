package idemhttp

import (
	"net/http"
	"slices"
	"time"

	"github.com/idem/idem/internal/httpcore"
	"github.com/idem/idem/internal/verify/webhook"
)

// Webhook describes the deliveries to one route. It needs one way to verify them:
// keys, Verify or VerifyUpstream. With no Sender it also needs Options.ID.
//
// A webhook has no logged-in caller. So where a guard is turned into a webhook's, it inherits of the
// scope only "header:Host" and "query:" sources; set another afterwards, with [Guard.With]. Nor does it
// inherit RejectDuplicates, or a retention that is shorter than the sender's retries.
type Webhook struct {
	// Sender brings the event's id, the way of signing, and the form of success.
	Sender Sender
	// Secrets are as the sender shows them. Any may match, so that they can be rotated.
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

func (w *Webhook) forCore() httpcore.WebhookOptions {
	return httpcore.WebhookOptions{
		Sender: string(w.Sender), Secrets: w.Secrets, PublicKeys: w.PublicKeys, Tolerance: w.Tolerance,
		VerifyFunc: w.Verify != nil, VerifyUpstream: w.VerifyUpstream,
	}
}

// dropInherited takes from a webhook's options what was meant for the callers of an API.
func (o *Options) dropInherited(parent *Options) {
	if o.ScopeTrusted = false; parent.Scope != nil {
		o.Scope = nil
	}
	if slices.Equal(o.ScopeFrom, parent.ScopeFrom) {
		o.ScopeFrom = httpcore.DestinationScope(o.ScopeFrom)
	}
	o.RejectDuplicates = o.RejectDuplicates && !parent.RejectDuplicates
	if sender := webhook.Find(string(o.Webhook.Sender)); sender != nil && o.Policy.Retention == parent.Policy.Retention && o.Policy.Retention < sender.Retention {
		o.Policy.Retention = 0
	}
}
