// Package webhook knows how each sender names, signs and retries its deliveries.
package webhook

import (
	"bytes"
	"encoding/xml"
	"net/http"
	"strings"
	"time"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/fingerprint/xmlpath"
)

// Sender is one provider's conventions.
type Sender struct {
	Name string
	// IDPlace says where ID looks, for messages.
	IDPlace string
	ID      func(*Delivery) []string
	// FieldKind is the kind of source, "xml" or "form", that Field reads. It is set only for a sender that signs fields.
	FieldKind string
	// Timed says that the signature covers a timestamp.
	Timed bool
	// Handshake, if set, reports whether a delivery is of a kind that has no id.
	Handshake func(*Delivery) bool
	// MaxWait is how long a duplicate may wait, so that it is answered before the sender gives up.
	MaxWait time.Duration
	// Retention is longer than the sender's retries go on, including those that a person triggers.
	Retention time.Duration
	// Acknowledges reports whether the sender takes a response for success. It calls body only if that matters.
	Acknowledges func(status int, body func() []byte) bool

	fields fieldReader
	verify func(*Verifier, *Delivery) error
	// These say which kinds of key the sender can be verified with.
	secret       func(text string) ([]byte, error)
	rsa, ed25519 bool
}

const (
	day  = 24 * time.Hour
	week = 7 * day
)

// Custom is a sender of which nothing is known.
var Custom = &Sender{MaxWait: time.Minute, Retention: week, Acknowledges: anySuccess}

var senders = []*Sender{
	{Name: "stripe", IDPlace: "json:id", ID: jsonValues("id"), verify: verifyStripe, Timed: true, secret: asText,
		MaxWait: 8 * time.Second, Retention: 31 * day, Acknowledges: anySuccess},
	{Name: "github", IDPlace: "header:X-GitHub-Delivery", ID: headerValues("X-Github-Delivery"), verify: verifyGitHub, secret: asText,
		MaxWait: 8 * time.Second, Retention: 8 * day, Acknowledges: anySuccess},
	{Name: "shopify", IDPlace: "header:X-Shopify-Webhook-Id", ID: headerValues("X-Shopify-Webhook-Id"), verify: verifyShopify, secret: asText,
		MaxWait: 3500 * time.Millisecond, Retention: week, Acknowledges: anySuccess},
	{Name: "standard", IDPlace: "header:webhook-id", ID: standardID, verify: verifyStandard, Timed: true, secret: standardSecret, ed25519: true,
		MaxWait: 10 * time.Second, Retention: week, Acknowledges: anySuccess},
	{Name: "slack", IDPlace: "json:event_id", ID: jsonValues("event_id"), Handshake: isNoSlackEvent, verify: verifySlack, Timed: true, secret: asText,
		MaxWait: 2 * time.Second, Retention: week, Acknowledges: anySuccess},
	{Name: "wechatpay-v2", IDPlace: "xml:" + weChatID, ID: fieldValues(xmlFields, weChatID), FieldKind: "xml", fields: xmlFields,
		verify: verifyWeChatV2, secret: asText,
		MaxWait: 3500 * time.Millisecond, Retention: week, Acknowledges: returnsSuccessCode},
	{Name: "wechatpay-v3", IDPlace: "json:id", ID: jsonValues("id"), verify: verifyWeChatV3, Timed: true, rsa: true,
		MaxWait: 3500 * time.Millisecond, Retention: week, Acknowledges: okOrNoContent},
	{Name: "alipay", IDPlace: "form:" + alipayID, ID: fieldValues(formFields, alipayID), FieldKind: "form", fields: formFields,
		verify: verifyAlipay, rsa: true,
		MaxWait: 3500 * time.Millisecond, Retention: week, Acknowledges: saysSuccess},
}

// Names lists the senders.
func Names() (names []string) {
	for _, sender := range senders {
		names = append(names, sender.Name)
	}
	return names
}

// Find returns the sender with this name. It returns Custom for the empty name, and nil for an unknown one.
func Find(name string) *Sender {
	for _, sender := range append([]*Sender{Custom}, senders...) {
		if sender.Name == name {
			return sender
		}
	}
	return nil
}

func jsonValues(path string) func(*Delivery) []string {
	compiled := fingerprint.NewJSONPath(path)
	return func(d *Delivery) []string { return compiled.Values(d.Body) }
}

func headerValues(name string) func(*Delivery) []string {
	return func(d *Delivery) []string { return d.Request.Header(name) }
}

var slackType = jsonValues("type")

// isNoSlackEvent is true for url_verification, and for the forms of slash commands and interactions.
func isNoSlackEvent(d *Delivery) bool {
	if kinds := slackType(d); len(kinds) > 0 {
		return kinds[0] != "event_callback"
	}
	return strings.HasPrefix(strings.ToLower(d.header("Content-Type")), "application/x-www-form-urlencoded")
}

func anySuccess(status int, _ func() []byte) bool { return status/100 == 2 }

func okOrNoContent(status int, _ func() []byte) bool {
	return status == http.StatusOK || status == http.StatusNoContent
}

func saysSuccess(status int, body func() []byte) bool {
	return anySuccess(status, nil) && string(body()) == "success"
}

func returnsSuccessCode(status int, body func() []byte) (success bool) {
	err := xmlpath.Walk(bytes.NewReader(body()), func(path []string, _ []xml.Attr, text []byte) error {
		if len(path) == 2 && path[1] == "return_code" {
			success = string(bytes.TrimSpace(text)) == "SUCCESS"
		}
		return nil
	})
	return anySuccess(status, nil) && err == nil && success
}
