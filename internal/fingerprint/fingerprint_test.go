package fingerprint_test

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/testkit"
)

const (
	jsonType = "application/json"
	formType = "application/x-www-form-urlencoded"
)

func body(contentType, text string) fingerprint.Request {
	return fingerprint.Request{Method: "POST", Host: "api.example", Path: "/pay", ContentType: contentType, Body: fingerprint.Body{Bytes: []byte(text)}}
}

// sum also checks that a body on disk gives what it gives in memory.
func sum(t *testing.T, rules fingerprint.Rules, req fingerprint.Request) fingerprint.Sum {
	t.Helper()
	f := fingerprint.New(rules)
	inMemory, text := testkit.Must(f.Sum(&req)), req.Body.Bytes
	req.Body = fingerprint.Body{File: bytes.NewReader(text), Size: int64(len(text))}
	if testkit.Must(f.Sum(&req)) != inMemory {
		t.Fatalf("%.100q differs on disk", text)
	}
	return inMemory
}

// wantClasses expects requests to match within a class, and to differ between classes.
func wantClasses(t *testing.T, rules fingerprint.Rules, request func(string) fingerprint.Request, classes ...[]string) {
	t.Helper()
	owners := map[fingerprint.Sum]string{}
	for _, class := range classes {
		first := sum(t, rules, request(class[0]))
		if other, taken := owners[first]; taken {
			t.Errorf("%.80q matches %.80q", class[0], other)
		}
		owners[first] = class[0]
		for _, text := range class[1:] {
			if sum(t, rules, request(text)) != first {
				t.Errorf("%.80q differs from %.80q", text, class[0])
			}
		}
	}
}

func each(texts ...string) (classes [][]string) { return slices.Collect(slices.Chunk(texts, 1)) }

func asJSON(text string) fingerprint.Request { return body(jsonType, text) }
func asForm(text string) fingerprint.Request { return body(formType, text) }

func asQuery(text string) fingerprint.Request {
	req := body("", "")
	req.Query = text
	return req
}

func TestJSONIsComparedByMeaning(t *testing.T) {
	wantClasses(t, fingerprint.Rules{}, asJSON, append([][]string{
		{`{"a":1,"b":[true,null]}`, "\ufeff {\r\n\t\"b\" : [ true , null ] ,\r\n\r\n\"\\u0061\": 1 }\r\n"},
		{`{"x":{"p":1,"q":2}}`, `{"x":{"q":2,"p":1}}`},
		{`"é/😀\n"`, `"\u00E9\/\ud83d\ude00\u000a"`},
		{`{"名":1,"前":2}`, `{"\u524d":2,"名":1}`},
		{`{"a[":1,"a{":2}`, `{"a{":2,"a[":1}`},
		{`{"":1}`, `{ "" : 1 }`},
		{`[]`, `[ ]`}, {`{}`, `{ }`},
	}, each(
		`[1,2]`, `[2,1]`, `[12]`, `[[1],2]`, `[[1,2]]`, `1`, `1.0`, `1e0`, `1E0`, `"1"`, `-0`, `0`, `9007199254740992`, `9007199254740993`,
		`null`, `"null"`, `""`, ``, `{"a":null}`, `{"A":null}`, `["a","b"]`, `["ab"]`, `{"a":"b"}`, `"a b"`, `"a  b"`, `"e\u0301"`, `"é"`,
	)...)...)
}

func TestDoubtfulJSONIsComparedAsBytes(t *testing.T) {
	for _, text := range []string{
		`{"a":1,"a":2}`, `{"amount":1,"Amount":2}`, `{"x":{"a":1,"\u0061":1}}`, `{"é":1,"É":2}`, `{"k":1,"\u212a":2}`,
		`"\ud800"`, `"\udc00\ud800"`, "\"\xff\"", "\"\xe4\xb8\"", "\"a\tb\"", `"\x"`, `"\u12"`, `"open`,
		`{"a":1,}`, `[1,]`, `[,1]`, `{"a"}`, `{a:1}`, `[1}`, `{} {}`, "{}\x00", `01`, `1.`, `.5`, `1e`, `-`, `+1`, `tru`, `nullish`, `NaN`, `/**/1`,
		strings.Repeat("[", 1001) + strings.Repeat("]", 1001), strings.Repeat("9", 600),
	} {
		wantClasses(t, fingerprint.Rules{}, asJSON, each(text, " "+text)...)
	}
}

func TestContentTypeSaysHowToRead(t *testing.T) {
	byType := func(text string) fingerprint.Request {
		contentType, content, _ := strings.Cut(text, "|")
		return body(contentType, content)
	}
	wantClasses(t, fingerprint.Rules{}, byType,
		[]string{`application/json|[1]`, `Application/JSON; Charset="UTF-8"|[ 1]`, `application/merge-patch+json|[1 ]`},
		[]string{`text/plain|[1]`, `|[1]`, `application/json; charset=gbk|[1]`, formType + `|[1]`},
		[]string{`text/plain|[ 1]`}, []string{`application/json|`, `|`})
	compressed := func(text string) fingerprint.Request {
		req := asJSON(text)
		req.Compressed = true
		return req
	}
	wantClasses(t, fingerprint.Rules{}, compressed, each(`[1]`, `[ 1]`)...)
}

func TestFormsAndQueriesIgnoreTheOrderOfDifferentNames(t *testing.T) {
	long := strings.Repeat("x y", 30_000)
	for _, request := range []func(string) fingerprint.Request{asForm, asQuery} {
		wantClasses(t, fingerprint.Rules{}, request, append([][]string{
			{"a=1&b=x+y", "b=x%20y&%61=1", "&a=1&&b=x y&"},
			{"a=1&b=0&a=2", "b=0&a=1&a=2"},
			{"m[x]=1&m[y]=2", "m%5By%5D=2&m[x]=1"},
			{"a=b=c", "a=b%3dc"},
			{"z=1&t=" + long, "t=" + strings.ReplaceAll(long, " ", "%20") + "&z=1"},
		}, each(
			"", "a=2&a=1&b=0", "a", "a=", "a%3Db=c", "a=1%26b=x+y", "a=1&b=x%2By", "z=1&t="+long+".",
			"a=1&A=2", "A=2&a=1", "l[][x]=1&l[][y]=2", "l[][y]=2&l[][x]=1",
			"a=1;b=2&c=3", "c=3&a=1;b=2", "a=%zz&b=1", "b=1&a=%zz", "a=%", `{"a":"x+y"}`, `{"a":"x y"}`,
		)...)...)
	}
}

func asMultipart(text string) fingerprint.Request {
	boundary, parts, _ := strings.Cut(text, "|")
	content := ""
	for part := range strings.SplitSeq(parts, "&") {
		if part == "cut" {
			return body("multipart/form-data; boundary="+boundary, content)
		}
		name, value, _ := strings.Cut(part, ":")
		content += "--" + boundary + "\r\nContent-Disposition: form-data; name=" + name + "\r\n\r\n" + value + "\r\n"
	}
	return body("multipart/form-data; boundary="+boundary, content+"--"+boundary+"--\r\n")
}

func TestMultipartIgnoresItsBoundary(t *testing.T) {
	file := strings.Repeat("0123456789", 20_000)
	wantClasses(t, fingerprint.Rules{}, asMultipart, append([][]string{
		{"one|a:1&f;filename=x:" + file, "two|a:1&f;filename=x:" + file, "one|f;filename=x:" + file + "&a:1"},
	}, each(
		"one|a:1&f;filename=y:"+file, "one|a:1&f;filename=x:"+file+"!", "one|a:1&a:2", "one|a:2&a:1", "one|a:12", "one|a:1&cut", "two|a:1&cut",
	)...)...)
}

func TestMethodHostAndPathCount(t *testing.T) {
	wantClasses(t, fingerprint.Rules{}, func(text string) fingerprint.Request {
		words := strings.Fields(text)
		return fingerprint.Request{Method: words[0], Host: words[1], Path: words[2]}
	}, append([][]string{
		{"POST api.example /a-b%2Fc", "POST API.example:8443 /%61%2db%2fc"},
		{"POST [::1] /a", "POST [::1]:80 /a"},
	}, each("PUT api.example /a-b%2Fc", "POST api.other /a-b%2Fc", "POST api.example /a-b/c", "POST h /a", "POST h /A", "POST h /a/", "POST h //a", "POST h /a%", "POST h /a%2")...)...)
}

func TestRules(t *testing.T) {
	rules := fingerprint.Rules{IgnoreJSON: []string{"nonce", "meta.at", "items.id"}, IgnoreForm: []string{"nonce"}, IgnoreQuery: []string{"ts"}}
	wantClasses(t, rules, asJSON, append([][]string{
		{`{"a":1,"meta":{}}`, `{"nonce":{"x":[1]},"a":1,"meta":{"at":2}}`},
		{`{"items":[{"n":1,"id":7}]}`, `{"items":[{"id":8,"n":1}]}`},
	}, each(`{"a":2,"meta":{}}`, `{"x":{"nonce":1}}`, `{"x":{"nonce":2}}`, `{"at":1}`, `{"at":2}`)...)...)
	wantClasses(t, rules, asForm, []string{"a=1", "nonce=5&a=1"}, []string{"a=1&ts=1"}, []string{"", "nonce=1"})
	wantClasses(t, rules, asQuery, []string{"a=1", "ts=5&a=1"}, []string{"a=1&nonce=1"}, []string{"", "ts=1"})
	wantClasses(t, rules, asMultipart, []string{"one|a:1", "two|nonce:2&a:1"})
	wantClasses(t, fingerprint.Rules{Bytes: true}, asJSON, each(`[1]`, `[ 1]`)...)
	wantClasses(t, fingerprint.Rules{Bytes: true}, asQuery, each("a=1&b=2", "b=2&a=1")...)
}

func object(members int, reversed bool) string {
	texts := make([]string, members)
	for i := range texts {
		texts[i] = fmt.Sprintf(`"k%d":%d`, i, i)
	}
	if reversed {
		slices.Reverse(texts)
	}
	return "{" + strings.Join(texts, ",") + "}"
}

func TestWideObjectIsSortedUpToTheLimit(t *testing.T) {
	wantClasses(t, fingerprint.Rules{}, asJSON,
		[]string{object(130_000, false), object(130_000, true)}, []string{object(132_000, false)}, []string{object(132_000, true)})
	twice := strings.Replace(object(5000, false), `"k4000"`, `"K17"`, 1)
	wantClasses(t, fingerprint.Rules{}, asJSON, each(twice, " "+twice)...)
}

type failingFile struct{}

func (failingFile) ReadAt([]byte, int64) (int, error) { return 0, io.ErrClosedPipe }

func TestUnreadableBodyIsAnError(t *testing.T) {
	for _, contentType := range []string{jsonType, formType, "multipart/form-data; boundary=b", ""} {
		req := body(contentType, "")
		req.Body = fingerprint.Body{File: failingFile{}, Size: 9}
		if _, err := fingerprint.New(fingerprint.Rules{}).Sum(&req); !errors.Is(err, io.ErrClosedPipe) {
			t.Errorf("%q gave %v", contentType, err)
		}
	}
}

func TestValues(t *testing.T) {
	document := asJSON("\ufeff" + `{"order":{"id":7.50,"name":"a\u00e9","paid":true,"none":null},"items":[{"sku":"x"},{"sku":"y"}]}`).Body
	multipart := asMultipart("b|a:1&b:x y")
	for want, got := range map[string][]string{
		"7.50": fingerprint.NewJSONPath("order.id").Values(document),
		"aé":   fingerprint.NewJSONPath("order.name").Values(document),
		"true": fingerprint.NewJSONPath("order.paid").Values(document),
		"x,y":  fingerprint.NewJSONPath("items.sku").Values(document),
		"1,2":  fingerprint.QueryValues("a=1&b=3&a=2", "a"),
		"é &":  fingerprint.FormValues(asForm("n=%C3%A9+%26").Body, formType, "n"),
		"x y":  fingerprint.FormValues(multipart.Body, multipart.ContentType, "b"),
		"": slices.Concat(
			fingerprint.NewJSONPath("order.none").Values(document), fingerprint.NewJSONPath("order").Values(document),
			fingerprint.NewJSONPath("a").Values(asJSON(`{"a":1,"A":2}`).Body), fingerprint.QueryValues("a=1;a=2", "a")),
	} {
		if strings.Join(got, ",") != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// If this fails, retries of stored requests would be refused after an upgrade.
func TestFingerprintsArePinned(t *testing.T) {
	long := strings.Repeat("x", 600)
	for _, test := range []struct {
		request fingerprint.Request
		want    string
	}{
		{body("", ""), "e575c87061a2be8bbca3767e"},
		{body("text/plain", "hello"), "2dfeb24364ab0ef5b003a75b"},
		{asJSON(`{"currency":"usd","amount":25.00,"customer_reference":["é",null,{"b":true,"a":false}]}`), "20ee4fe30ee73a4a08c5e6a2"},
		{asJSON(`{"long":"` + long + `","wide":` + object(300, false) + `}`), "86ba3390aa02bd9ade730db9"},
		{asForm("b=2&a=1&c=" + long), "25fda1dbbf28843f55382961"},
		{asQuery("b=2&a"), "3c42a2ae84a8b58b128cc2ca"},
		{asMultipart("one|b:2&a:" + long), "cb490a2dd8424dbd5510a2c5"},
	} {
		if got := sum(t, fingerprint.Rules{}, test.request); hex.EncodeToString(got[:12]) != test.want {
			t.Errorf("%.40q gives %x", test.request.Body.Bytes, got[:12])
		}
	}
}
