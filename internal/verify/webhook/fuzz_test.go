package webhook_test

import (
	"crypto"
	"crypto/hmac"
	"crypto/md5"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/verify/webhook"
)

const (
	secret    = "c2VjcmV0" // the base64 of "secret"
	timestamp = "1700000000"
)

type request struct {
	header http.Header
	body   string
}

func (r request) Header(name string) []string              { return r.header[name] }
func (r request) WithPrefix(prefix string) ([]byte, error) { return []byte(prefix + r.body), nil }

// verify returns the id of a delivery that is accepted.
func verify(t *testing.T, name string, secrets, publicKeys []string, r request) (id []string, accepted bool) {
	t.Helper()
	sender := webhook.Find(name)
	delivery := &webhook.Delivery{Request: r, Whole: r, Body: fingerprint.Body{Bytes: []byte(r.body)}}
	err := testkit.Must(webhook.NewVerifier(sender, secrets, publicKeys, math.MaxInt64)).Verify(delivery)
	if _, rejected := errors.AsType[webhook.Rejection](err); err != nil && !rejected {
		t.Fatalf("%s: %v is no rejection", name, err)
	}
	return sender.ID(delivery), err == nil
}

func mac(key, text string) []byte {
	hash := hmac.New(sha256.New, []byte(key))
	hash.Write([]byte(text))
	return hash.Sum(nil)
}

func FuzzSignatureHeaders(f *testing.F) {
	encode := base64.StdEncoding.EncodeToString
	senders := []struct {
		name, header string
		sign         func(body string) string
	}{
		{"stripe", "Stripe-Signature", func(body string) string { return fmt.Sprintf("t=%s,v1=%x", timestamp, mac(secret, timestamp+"."+body)) }},
		{"github", "X-Hub-Signature-256", func(body string) string { return fmt.Sprintf("sha256=%x", mac(secret, body)) }},
		{"shopify", "X-Shopify-Hmac-Sha256", func(body string) string { return encode(mac(secret, body)) }},
		{"slack", "X-Slack-Signature", func(body string) string { return fmt.Sprintf("v0=%x", mac(secret, "v0:"+timestamp+":"+body)) }},
		{"standard", "Webhook-Signature", func(body string) string { return "v1," + encode(mac("secret", "msg_1."+timestamp+"."+body)) }},
	}
	const captured = `{"id":"evt_1"}`
	for _, sender := range senders {
		f.Add(captured, sender.sign(captured))
		f.Add("\ufeff"+captured+"\r\n", sender.sign(captured)+",v1= v1a,")
	}
	f.Fuzz(func(t *testing.T, body, signature string) {
		for _, sender := range senders {
			accepts := func(key, signature string) bool {
				_, accepted := verify(t, sender.name, []string{key}, nil, request{http.Header{
					sender.header: {signature}, "X-Slack-Request-Timestamp": {timestamp}, "Webhook-Timestamp": {timestamp}, "Webhook-Id": {"msg_1"},
				}, body})
				return accepted
			}
			if !accepts(secret, sender.sign(body)) {
				t.Errorf("%s: a true signature is rejected", sender.name)
			}
			if body != captured && accepts(secret, signature) || accepts("b3RoZXI=", signature) {
				t.Errorf("%s: a forgery is accepted", sender.name)
			}
		}
	})
}

// A captured notice can be spelled, and even cut into fields, in other ways. None may give it another id.
func FuzzSignedFields(f *testing.F) {
	key := testkit.Must(rsa.GenerateKey(rand.Reader, 2048))
	publicKey := string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: testkit.Must(x509.MarshalPKIXPublicKey(&key.PublicKey))}))
	hashed := sha256.Sum256([]byte("amount=1&notify_id=42&subject=茶"))
	// The key is new in each process, so an input has a placeholder where the signature goes.
	alipay := url.QueryEscape(base64.StdEncoding.EncodeToString(testkit.Must(rsa.SignPKCS1v15(nil, key, crypto.SHA256, hashed[:]))))
	weChat := fmt.Sprintf("%X", md5.Sum([]byte("attach=茶&transaction_id=42&z=1&key="+secret)))
	genuine := []string{
		"notify_id=42&amount=1&subject=%E8%8C%B6&sign_type=RSA2&sign=$\r\n",
		"\ufeff<xml>\r\n<attach><![CDATA[茶]]></attach><empty/><transaction_id>42</transaction_id><z>1</z><sign>$</sign></xml>\r\n",
	}
	for _, body := range append(genuine, "amount=1&notify_id=42%26subject%3D茶&sign=$",
		"<xml><attach>茶</attach><transaction_id>42&amp;z=1</transaction_id><sign>$</sign></xml>") {
		f.Add(body)
	}
	f.Fuzz(func(t *testing.T, body string) {
		for i, sender := range []struct {
			name, signature     string
			secrets, publicKeys []string
		}{{"alipay", alipay, nil, []string{publicKey}}, {"wechatpay-v2", weChat, []string{secret}, nil}} {
			id, accepted := verify(t, sender.name, sender.secrets, sender.publicKeys, request{body: strings.Replace(body, "$", sender.signature, 1)})
			if own := slices.Equal(id, []string{"42"}); body == genuine[i] && (!accepted || !own) || accepted && !own && id[0] != "" {
				t.Errorf("%s: accepted is %v, with the id %q", sender.name, accepted, id)
			}
		}
	})
}
