//go:build unix

package main

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/hmac"
	"crypto/md5"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/idem/idem/idemhttp"
)

const webhookSecret = "a secret that is only for the benchmark"

var (
	b64    = base64.StdEncoding.EncodeToString
	rsaKey = sync.OnceValue(func() *rsa.PrivateKey { return must(rsa.GenerateKey(rand.Reader, 2048)) })
)

func hmacOf(parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, []byte(webhookSecret))
	for _, part := range parts {
		mac.Write(part)
	}
	return mac.Sum(nil)
}

func acknowledgement(sender string) []byte {
	switch idemhttp.Sender(sender) {
	case idemhttp.Alipay:
		return []byte("success")
	case idemhttp.WeChatPayV2:
		return []byte("<xml><return_code><![CDATA[SUCCESS]]></return_code><return_msg><![CDATA[OK]]></return_msg></xml>")
	}
	return standardResponse
}

func byWebhook(hook idemhttp.Webhook) idemhttp.Options {
	return idemhttp.Options{Strategy: idemhttp.StrategyWebhook, Webhook: hook}
}

// headerSender puts an HMAC into a header. Each request has the id and the time where any of the senders would.
func headerSender(sender idemhttp.Sender, header string, sign func(id, now string, body []byte) string) strategy {
	secret := webhookSecret
	if sender == idemhttp.StandardWebhooks {
		secret = "whsec_" + b64([]byte(secret))
	}
	idHeader := map[idemhttp.Sender]string{idemhttp.GitHub: "X-Github-Delivery", idemhttp.Shopify: "X-Shopify-Webhook-Id"}[sender]
	idHeader, timeHeader := cmp.Or(idHeader, "Webhook-Id"), "Webhook-Timestamp"
	if sender == idemhttp.Slack {
		timeHeader = "X-Slack-Request-Timestamp"
	}
	return strategy{
		name: string(sender), options: byWebhook(idemhttp.Webhook{Sender: sender, Secrets: []string{secret}}),
		compose: func(_ *idemhttp.Guard, id string, size int) message {
			body, now := jsonWith(id, size), strconv.FormatInt(time.Now().Unix(), 10)
			if sender == idemhttp.Slack {
				body = bytes.Replace(body, []byte(`"id"`), []byte(`"event_id"`), 1)
			}
			return asJSON(body, idHeader, id, timeHeader, now, header, sign(id, now, body))
		},
		check: func(m message) bool {
			return hmac.Equal([]byte(sign(m.header[idHeader][0], m.header[timeHeader][0], m.body)), []byte(m.header[header][0]))
		},
	}
}

func senderStrategies() []strategy {
	publicKey := []string{b64(must(x509.MarshalPKIXPublicKey(rsaKey().Public())))}
	return []strategy{
		headerSender(idemhttp.Stripe, "Stripe-Signature", func(_, now string, body []byte) string {
			return "t=" + now + ",v1=" + hex.EncodeToString(hmacOf([]byte(now+"."), body))
		}),
		headerSender(idemhttp.GitHub, "X-Hub-Signature-256", func(_, _ string, body []byte) string { return "sha256=" + hex.EncodeToString(hmacOf(body)) }),
		headerSender(idemhttp.Shopify, "X-Shopify-Hmac-Sha256", func(_, _ string, body []byte) string { return b64(hmacOf(body)) }),
		headerSender(idemhttp.StandardWebhooks, "Webhook-Signature", func(id, now string, body []byte) string {
			return "v1," + b64(hmacOf([]byte(id+"."+now+"."), body))
		}),
		headerSender(idemhttp.Slack, "X-Slack-Signature", func(_, now string, body []byte) string {
			return "v0=" + hex.EncodeToString(hmacOf([]byte("v0:"+now+":"), body))
		}),
		{name: string(idemhttp.WeChatPayV2), options: byWebhook(idemhttp.Webhook{Sender: idemhttp.WeChatPayV2, Secrets: []string{webhookSecret}}),
			compose: composeWeChatV2, check: func(m message) bool {
				given, right := weChatV2Signatures(m.body)
				return hmac.Equal([]byte(given), []byte(right))
			}},
		{name: string(idemhttp.WeChatPayV3), informs: true, options: byWebhook(idemhttp.Webhook{Sender: idemhttp.WeChatPayV3, PublicKeys: publicKey}),
			compose: func(_ *idemhttp.Guard, id string, size int) message {
				m := asJSON(jsonWith(id, size), "Wechatpay-Timestamp", strconv.FormatInt(time.Now().Unix(), 10), "Wechatpay-Nonce", id)
				m.header.Set("Wechatpay-Signature", signRSA(weChatV3Text(m)))
				return m
			},
			check: func(m message) bool { return checkRSA(weChatV3Text(m), m.header.Get("Wechatpay-Signature")) }},
		{name: string(idemhttp.Alipay), informs: true, options: byWebhook(idemhttp.Webhook{Sender: idemhttp.Alipay, PublicKeys: publicKey}),
			compose: func(_ *idemhttp.Guard, id string, size int) message {
				text := append(filler("field%02d=%s&", size-450), "notify_id="+id...)
				return withType(formType, append(text, "&sign="+url.QueryEscape(signRSA(text))...))
			},
			check: func(m message) bool {
				form := must(url.ParseQuery(string(m.body)))
				return checkRSA(joinSorted(form), form.Get("sign"))
			}},
	}
}

func composeWeChatV2(_ *idemhttp.Guard, id string, size int) message {
	fields := fmt.Appendf(nil, "<xml><transaction_id>%s</transaction_id>%s", id, filler("<field%02[1]d>%[2]s</field%02[1]d>", size-125))
	_, signature := weChatV2Signatures(slices.Concat(fields, []byte("</xml>")))
	return withType("text/xml", append(fields, "<sign>"+signature+"</sign></xml>"...))
}

func weChatV2Signatures(body []byte) (given, right string) {
	var document struct {
		Fields []struct {
			XMLName xml.Name
			Value   string `xml:",chardata"`
		} `xml:",any"`
	}
	check(xml.Unmarshal(body, &document))
	form := url.Values{}
	for _, field := range document.Fields {
		form.Set(field.XMLName.Local, field.Value)
	}
	return form.Get("sign"), fmt.Sprintf("%X", md5.Sum(append(joinSorted(form), "&key="+webhookSecret...)))
}

func joinSorted(form url.Values) (text []byte) {
	for _, name := range slices.Sorted(maps.Keys(form)) {
		if value := form.Get(name); name != "sign" && value != "" {
			text = append(append(text, "&"+name+"="...), value...)
		}
	}
	return text[1:]
}

func weChatV3Text(m message) []byte {
	return fmt.Appendf(nil, "%s\n%s\n%s\n", m.header.Get("Wechatpay-Timestamp"), m.header.Get("Wechatpay-Nonce"), m.body)
}

func signRSA(text []byte) string {
	sum := sha256.Sum256(text)
	return b64(must(rsa.SignPKCS1v15(nil, rsaKey(), crypto.SHA256, sum[:])))
}

func checkRSA(text []byte, signature string) bool {
	sum := sha256.Sum256(text)
	return rsa.VerifyPKCS1v15(&rsaKey().PublicKey, crypto.SHA256, sum[:], must(base64.StdEncoding.DecodeString(signature))) == nil
}
