//go:build unix

package outside_test

import (
	"crypto"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/md5"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/slack-go/slack"
	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
	stripe "github.com/stripe/stripe-go/v85/webhook"

	"github.com/idem/idem/internal/testkit"
)

// event is what a sender is to deliver.
type event struct {
	id, note string
	at       time.Time
	// key is 0 for the old one, 1 for the current, and 2 for a stranger's.
	key int
}

// sender plays one provider.
type sender struct {
	name, settings string
	sign           func(event) (body string, headers []string)
	// verify, where there is one, is the provider's own check. The upstream applies it.
	verify func(r *http.Request, body []byte, key int) error
	// success is the body that acknowledges, and failure one that does not even with status 200.
	success, failure string
	timed, signsID   bool
}

var b64 = base64.StdEncoding.EncodeToString

func secret(key int) string {
	return "whsec_" + b64([]byte("the secret with the number "+strconv.Itoa(key)))
}

func hmacOf(key int, text string) []byte {
	mac := hmac.New(sha256.New, []byte(secret(key)))
	mac.Write([]byte(text))
	return mac.Sum(nil)
}

func rsaOf(key int, text string) string {
	sum := sha256.Sum256([]byte(text))
	return b64(testkit.Must(rsa.SignPKCS1v15(nil, rsaKeys()[key], crypto.SHA256, sum[:])))
}

func edKey(key int) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(hmacOf(key, "seed")) }

func (e event) json(idName string) string {
	return fmt.Sprintf("{\n  \"data\": {\"id\": \"inner\", \"note\": %q, \"Note\": \"é\"},\n  %q: %q,\n  \"type\": \"event_callback\"\n}", e.note, idName, e.id)
}

func (e event) unix() string { return strconv.FormatInt(e.at.Unix(), 10) }

func senders() []sender {
	secrets := fmt.Sprintf("secret: [%s, %s]", secret(0), secret(1))
	bareKey := b64(testkit.Must(x509.MarshalPKIXPublicKey(rsaKeys()[0].Public())))
	publicKeys := fmt.Sprintf("public_key: [%s, %q]", bareKey, asPEM(rsaKeys()[1]))
	edKeys := fmt.Sprintf("public_key: [whpk_%s, whpk_%s]", b64(edKey(0)[32:]), b64(edKey(1)[32:]))
	const success, failure = "<xml><return_code><![CDATA[SUCCESS]]></return_code></xml>", "<xml><return_code>FAIL</return_code><return_msg>no SUCCESS</return_msg></xml>"
	return []sender{
		{name: "stripe", settings: secrets, timed: true, signsID: true, sign: signStripe},
		{name: "github", settings: secrets, sign: signGitHub, verify: func(r *http.Request, body []byte, key int) error {
			return github.ValidateSignature(r.Header.Get(github.SHA256SignatureHeader), body, []byte(secret(key)))
		}},
		{name: "shopify", settings: secrets, sign: signShopify},
		{name: "standard", settings: secrets, timed: true, signsID: true, sign: signStandard("webhook")},
		{name: "standard", settings: secrets, timed: true, signsID: true, sign: signStandard("svix")},
		{name: "standard", settings: edKeys, timed: true, signsID: true, sign: signEd25519},
		{name: "slack", settings: secrets, timed: true, signsID: true, sign: signSlack, verify: verifySlack},
		{name: "wechatpay-v2", settings: secrets, signsID: true, sign: signWeChatV2(false), success: success, failure: failure},
		{name: "wechatpay-v2", settings: secrets, signsID: true, sign: signWeChatV2(true), success: success, failure: "SUCCESS"},
		{name: "wechatpay-v3", settings: publicKeys, timed: true, signsID: true, sign: signWeChatV3},
		{name: "alipay", settings: publicKeys, signsID: true, sign: signAlipay("", ""), success: "success", failure: "fail"},
		{name: "alipay", settings: publicKeys, signsID: true, sign: signAlipay("body=&", "sign_type=RSA2&"), success: "success", failure: "success\n"},
	}
}

func signStripe(e event) (string, []string) {
	body := e.json("id")
	signed := stripe.GenerateTestSignedPayload(&stripe.UnsignedPayload{Payload: []byte(body), Secret: secret(e.key), Timestamp: e.at})
	return body, []string{fmt.Sprintf("Stripe-Signature: v1=%x,%s,v0=00", hmacOf(9, body), signed.Header)}
}

func signGitHub(e event) (string, []string) {
	body := event{note: e.note}.json("action")
	return body, []string{github.DeliveryIDHeader + ": " + e.id, fmt.Sprintf("X-Hub-Signature-256: sha256=%x", hmacOf(e.key, body))}
}

func signShopify(e event) (string, []string) {
	body := event{id: "the order's", note: e.note}.json("id")
	return body, []string{"X-Shopify-Webhook-Id: " + e.id, "X-Shopify-Hmac-SHA256: " + b64(hmacOf(e.key, body))}
}

func signStandard(prefix string) func(event) (string, []string) {
	return func(e event) (string, []string) {
		body := event{note: e.note}.json("id")
		signature := testkit.Must(testkit.Must(standardwebhooks.NewWebhook(secret(e.key))).Sign(e.id, e.at, []byte(body)))
		return body, []string{prefix + "-id: " + e.id, prefix + "-timestamp: " + e.unix(), prefix + "-signature: v2,x v1," + b64(hmacOf(9, "")) + " " + signature}
	}
}

func signEd25519(e event) (string, []string) {
	body := event{note: e.note}.json("id")
	signature := ed25519.Sign(edKey(e.key), []byte(e.id+"."+e.unix()+"."+body))
	return body, []string{"webhook-id: " + e.id, "webhook-timestamp: " + e.unix(), "webhook-signature: v1a," + b64(signature)}
}

func signSlack(e event) (string, []string) {
	body := e.json("event_id")
	return body, []string{"X-Slack-Request-Timestamp: " + e.unix(), fmt.Sprintf("X-Slack-Signature: v0=%x", hmacOf(e.key, "v0:"+e.unix()+":"+body))}
}

func verifySlack(r *http.Request, body []byte, key int) error {
	verifier, err := slack.NewSecretsVerifier(r.Header, secret(key))
	if err != nil {
		return err
	}
	testkit.Must(io.Writer(&verifier).Write(body))
	return verifier.Ensure()
}

func signWeChatV2(withHMAC bool) func(event) (string, []string) {
	return func(e event) (string, []string) {
		text := "attach= 茶&" + e.note + "&nonce_str=" + e.unix() + map[bool]string{true: "&transaction_id=" + e.id}[e.id != ""] + "&key=" + secret(e.key)
		signature := fmt.Sprintf("%X", md5.Sum([]byte(text)))
		if withHMAC {
			signature = fmt.Sprintf("%X", hmacOf(e.key, text))
		}
		return fmt.Sprintf("<xml>\n<transaction_id>%s</transaction_id>\n<sign>%s</sign><coupon/>\n<nonce_str>%s</nonce_str><attach><![CDATA[ 茶&%s]]></attach>\n</xml>",
			e.id, signature, e.unix(), e.note), []string{"Content-Type: text/xml"}
	}
}

func signWeChatV3(e event) (string, []string) {
	body := e.json("id")
	return body, []string{"Wechatpay-Timestamp: " + e.unix(), "Wechatpay-Nonce: n", "Wechatpay-Serial: PUB_KEY_ID_1", "Wechatpay-Signature: " + rsaOf(e.key, e.unix()+"\nn\n"+body+"\n")}
}

// signAlipay takes the signed text of the two fields that Alipay's libraries differ over. The subject is in GBK.
func signAlipay(empty, signType string) func(event) (string, []string) {
	return func(e event) (string, []string) {
		subject, id := "\xb2\xe8 & "+e.note, map[bool]string{true: "notify_id=" + e.id + "&"}[e.id != ""]
		signature := rsaOf(e.key, empty+id+"notify_time="+e.unix()+"&"+signType+"subject="+subject)
		body := strings.Join([]string{"subject=" + url.QueryEscape(subject), "sign=" + url.QueryEscape(signature), "sign_type=RSA2", "body=", id + "notify_time=" + e.unix()}, "&")
		return body, []string{"Content-Type: application/x-www-form-urlencoded; text/html; charset=GBK"}
	}
}
