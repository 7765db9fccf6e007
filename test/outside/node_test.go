//go:build unix

package outside_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

// acceptedByNode asks the sender's own library for Node.js.
func acceptedByNode(t *testing.T, sender, key, body string, lines []string) bool {
	t.Helper()
	testkit.Need(t, "node")
	testkit.Need(t, "npm") // which has installed the libraries
	headers := map[string]string{}
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		headers[strings.ToLower(name)] = value
	}
	node := exec.CommandContext(t.Context(), "node", "testdata/verify.mjs")
	node.Stdin = bytes.NewReader(testkit.Must(json.Marshal(struct {
		Sender  string            `json:"sender"`
		Key     string            `json:"key"`
		Body    string            `json:"body"`
		Headers map[string]string `json:"headers"`
	}{sender, key, body, headers})))
	output, err := node.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s\nHas make tools been run?", err, output)
	}
	return strings.HasSuffix(string(output), "true\n")
}

func TestShopifysAndAlipaysOwnLibrariesAgree(t *testing.T) {
	shopifyBody, shopifyHeaders := signShopify(event{id: "1", note: "paid"})
	shopifyHeaders = append(shopifyHeaders, "X-Shopify-Topic: orders/paid", "X-Shopify-Shop-Domain: a.myshopify.com", "X-Shopify-API-Version: 2026-01")
	notice := func(signedText string) string {
		return "subject=" + url.QueryEscape("茶 100%+paid") + "&notify_id=1&body=&sign_type=RSA2&sign=" + url.QueryEscape(rsaOf(0, signedText))
	}
	for _, test := range []struct {
		sender, setting, key, body string
		headers                    []string
	}{
		{"shopify", "secret", secret(0), shopifyBody, shopifyHeaders},
		{"alipay", "public_key", asPEM(rsaKeys()[0]), notice("body=&notify_id=1&subject=茶 100%+paid"), nil},
		{"alipay", "public_key", asPEM(rsaKeys()[0]), notice("body=&notify_id=1&sign_type=RSA2&subject=茶 100%+paid"), nil},
	} {
		r := start(t, hook(test.sender, fmt.Sprintf("%s: %q", test.setting, test.key)), func(http.ResponseWriter, *http.Request) {})
		for body, valid := range map[string]bool{test.body: true, strings.Replace(test.body, "paid", "free", 1): false} {
			theirs, ours := acceptedByNode(t, test.sender, test.key, body, test.headers), r.post(body, test.headers...).Status == http.StatusOK
			if theirs != valid || ours != valid {
				t.Errorf("%s accepts it: %v, idem: %v, want %v for %s", test.sender, theirs, ours, valid, body)
			}
		}
	}
}
