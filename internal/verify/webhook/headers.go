package webhook

import (
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
)

// These senders sign the body as it is, and put the signature in a header.

// maxSignatures limits the work that a stranger can cause. It is more than the number of keys in use during any rotation.
const maxSignatures = 8

// appendHex appends the digest that text encodes, and skips any other text. So does appendBase64.
func appendHex(given []digest, text string) []digest {
	var sum digest
	if len(text) != hex.EncodedLen(len(sum)) || len(given) == maxSignatures {
		return given
	} else if _, err := hex.Decode(sum[:], []byte(text)); err != nil {
		return given
	}
	return append(given, sum)
}

func appendBase64(given []digest, text string) []digest {
	var decoded [sha256.Size + 1]byte
	if len(text) != base64.StdEncoding.EncodedLen(sha256.Size) || len(given) == maxSignatures {
		return given
	} else if n, err := base64.StdEncoding.Decode(decoded[:], []byte(text)); err != nil || n != sha256.Size {
		return given
	}
	return append(given, digest(decoded[:]))
}

func verifyStripe(v *Verifier, d *Delivery) error {
	given, timestamp := make([]digest, 0, maxSignatures), ""
	for item := range strings.SplitSeq(d.header("Stripe-Signature"), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(item), "="); name {
		case "t":
			timestamp = value
		case "v1":
			given = appendHex(given, value)
		}
	}
	if len(given) == 0 {
		return malformed("Stripe-Signature header")
	} else if err := v.checkTime(timestamp, "Stripe-Signature header"); err != nil {
		return err
	}
	return v.checkHMAC(d, given, timestamp, ".")
}

func verifyGitHub(v *Verifier, d *Delivery) error {
	text, found := strings.CutPrefix(d.header("X-Hub-Signature-256"), "sha256=")
	given := appendHex(make([]digest, 0, 1), text)
	if !found || len(given) == 0 {
		return malformed("X-Hub-Signature-256 header")
	}
	return v.checkHMAC(d, given)
}

func verifyShopify(v *Verifier, d *Delivery) error {
	given := appendBase64(make([]digest, 0, 1), d.header("X-Shopify-Hmac-Sha256"))
	if len(given) == 0 {
		return malformed("X-Shopify-Hmac-SHA256 header")
	}
	return v.checkHMAC(d, given)
}

func verifySlack(v *Verifier, d *Delivery) error {
	text, found := strings.CutPrefix(d.header("X-Slack-Signature"), "v0=")
	given, timestamp := appendHex(make([]digest, 0, 1), text), d.header("X-Slack-Request-Timestamp")
	if !found || len(given) == 0 {
		return malformed("X-Slack-Signature header")
	} else if err := v.checkTime(timestamp, "X-Slack-Request-Timestamp header"); err != nil {
		return err
	}
	return v.checkHMAC(d, given, "v0:", timestamp, ":")
}

// standardHeaders returns the names of either the Webhook- or the Svix- headers. They are never mixed, so the id that is signed is the id that is used.
func standardHeaders(d *Delivery) (id, timestamp, signature string) {
	if len(d.Request.Header("Webhook-Id")) == 0 && len(d.Request.Header("Svix-Id")) > 0 {
		return "Svix-Id", "Svix-Timestamp", "Svix-Signature"
	}
	return "Webhook-Id", "Webhook-Timestamp", "Webhook-Signature"
}

func standardID(d *Delivery) []string {
	name, _, _ := standardHeaders(d)
	return d.Request.Header(name)
}

func standardSecret(text string) ([]byte, error) {
	secret, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(text, "whsec_"))
	if err != nil || len(secret) == 0 {
		return nil, errors.New("a secret of Standard Webhooks is whsec_ and base64, and this one is not")
	}
	return secret, nil
}

func verifyStandard(v *Verifier, d *Delivery) error {
	idName, timestampName, signatureName := standardHeaders(d)
	id, timestamp, given := d.header(idName), d.header(timestampName), make([]digest, 0, maxSignatures)
	var asymmetric [][]byte
	for item := range strings.FieldsSeq(d.header(signatureName)) {
		switch version, text, _ := strings.Cut(item, ","); version {
		case "v1":
			given = appendBase64(given, text)
		case "v1a":
			if signature, err := base64.StdEncoding.DecodeString(text); err == nil && len(asymmetric) < maxSignatures {
				asymmetric = append(asymmetric, signature)
			}
		}
	}
	if len(given)+len(asymmetric) == 0 {
		return malformed(strings.ToLower(signatureName) + " header")
	} else if err := v.checkTime(timestamp, "timestamp header"); err != nil {
		return err
	}
	err := v.checkHMAC(d, given, id, ".", timestamp, ".")
	if !errors.Is(err, mismatch) || len(asymmetric) == 0 || len(v.ed25519) == 0 {
		return err
	}
	message, err := d.Whole.WithPrefix(id + "." + timestamp + ".")
	if err != nil {
		return err
	}
	for _, key := range v.ed25519 {
		if slices.ContainsFunc(asymmetric, func(signature []byte) bool { return ed25519.Verify(key, message, signature) }) {
			return nil
		}
	}
	return mismatch
}

// verifyWeChatV3 tries each key, so that users need not configure the keys' serial numbers.
func verifyWeChatV3(v *Verifier, d *Delivery) error {
	timestamp := d.header("Wechatpay-Timestamp")
	signature, err := base64.StdEncoding.DecodeString(d.header("Wechatpay-Signature"))
	if err != nil || len(signature) == 0 {
		return malformed("Wechatpay-Signature header")
	} else if err := v.checkTime(timestamp, "Wechatpay-Timestamp header"); err != nil {
		return err
	}
	message := sha256.New()
	message.Write([]byte(timestamp + "\n" + d.header("Wechatpay-Nonce") + "\n"))
	if err := d.writeBody(message); err != nil {
		return err
	}
	message.Write([]byte("\n"))
	if !v.matchesRSA(message.Sum(nil), signature) {
		return mismatch
	}
	return nil
}
