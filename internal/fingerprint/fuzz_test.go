package fingerprint_test

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"mime/multipart"
	"net/textproto"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/testkit"
)

// belowEveryLimit is a size at which no value is hashed, and nothing is too deep or too long to parse.
const belowEveryLimit = 500

func match(t *testing.T, a, b fingerprint.Request) bool {
	t.Helper()
	return sum(t, fingerprint.Rules{}, a) == sum(t, fingerprint.Rules{}, b)
}

func parsedAsJSON(t *testing.T, text string) bool {
	t.Helper()
	return match(t, asJSON(text), asJSON(text+" "))
}

// hasTwins reports whether some object has names that differ only in case.
func hasTwins(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, hasTwins)
	case map[string]any:
		folded := map[string]bool{}
		for name := range value {
			folded[strings.ToUpper(strings.ToLower(name))] = true
		}
		return len(folded) < len(value) || slices.ContainsFunc(slices.Collect(maps.Values(value)), hasTwins)
	}
	return false
}

func FuzzJSON(f *testing.F) {
	f.Add(`{"a":[1,"\u00e9"],"b":{}}`, `{"b":{},"a":[1,"é"]}`)
	f.Add("\ufeff{\r\n\"名\": -1.5e+3, \"k\": \"\\ud83d\\ude00\"}\r\n", `{"k":null,"K":true}`)
	f.Add(object(40, false), spell(7, 0, 2))
	f.Fuzz(func(t *testing.T, a, b string) {
		wantNoFalseMatch(t, []byte(a), []byte(b))
		value, valid := decode([]byte(a))
		if !valid {
			if parsedAsJSON(t, a) {
				t.Fatal("it is not JSON, yet it was parsed")
			}
			return
		}
		respelled := string(testkit.Must(json.Marshal(value)))
		if parsedAsJSON(t, a) && !match(t, asJSON(a), asJSON(respelled)) {
			t.Fatalf("it differs from %s", respelled)
		}
		if len(a) < belowEveryLimit && !hasTwins(value) && !parsedAsJSON(t, respelled) {
			t.Fatalf("%s was compared as bytes", respelled)
		}
	})
}

func valuesAt(value any, path []string) (values []string) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			values = append(values, valuesAt(item, path)...)
		}
	case map[string]any:
		if len(path) > 0 {
			return valuesAt(value[path[0]], path[1:])
		}
	case nil:
	default:
		if len(path) == 0 {
			return []string{fmt.Sprint(value)}
		}
	}
	return values
}

// listed is how a source gives its values: without runs, and at most 64.
func listed(values []string) []string {
	values = slices.Compact(values)
	return values[:min(len(values), 64)]
}

func FuzzJSONSource(f *testing.F) {
	f.Add(`{"order":[{"id":7.50},{"id":["a\u00e9",true,null]}],"id":1}`, "order.id")
	f.Add("\ufeff{\"号\":\"一\",\"x\":\"\\ud800\"}\r\n", "号")
	f.Fuzz(func(t *testing.T, text, path string) {
		if path == "" || len(text) > belowEveryLimit {
			t.Skip()
		}
		req := asJSON(text)
		skimmed := fingerprint.NewJSONPath(path).Values(req.Body)
		value, valid := decode(req.Body.Bytes)
		if !valid && skimmed != nil {
			t.Fatalf("what is not JSON gave %q", skimmed)
		}
		testkit.Must(fingerprint.New(fingerprint.Rules{PickJSON: []string{path}}).Sum(&req))
		picked, read := req.Found.JSON(path)
		// Skimming gives up on a name that differs from the wanted one only in case.
		if want := listed(valuesAt(value, strings.Split(path, "."))); read && (!slices.Equal(picked, want) || skimmed != nil && !slices.Equal(skimmed, want)) {
			t.Fatalf("picked %q and skimmed %q, want %q", picked, skimmed, want)
		}
	})
}

func FuzzFormAndQuery(f *testing.F) {
	f.Add("a=1&b=x+y&a=%32", "b=x%20y&%61=1&a=2")
	f.Add("\ufeff名=茶&l[][x]=1&flag\r\n", "a=1;b=%zz")
	f.Fuzz(func(t *testing.T, a, b string) {
		first, firstErr := url.ParseQuery(a)
		second, secondErr := url.ParseQuery(b)
		same := a == b || firstErr == nil && secondErr == nil && reflect.DeepEqual(first, second)
		for _, request := range []func(string) fingerprint.Request{asForm, asQuery} {
			if !same && match(t, request(a), request(b)) {
				t.Fatal("they match")
			}
		}
		parsed := match(t, asForm(a), asForm(a+"&"))
		if len(a) > belowEveryLimit {
			return
		} else if looksLikeJSONOrXML := strings.ContainsAny(a, `{["<`); parsed != (firstErr == nil) && (parsed || !looksLikeJSONOrXML) {
			t.Fatalf("parsed is %v, and net/url says %v", parsed, firstErr)
		}
		// net/url takes a name without a value for one with an empty value.
		if !parsed || slices.ContainsFunc(strings.Split(a, "&"), func(pair string) bool { return pair != "" && !strings.Contains(pair, "=") }) {
			return
		}
		families := map[string]bool{}
		for name, values := range first {
			if got := fingerprint.QueryValues(a, name); !slices.Equal(got, listed(slices.Clone(values))) {
				t.Fatalf("%q is %q, want %q", name, got, values)
			}
			family, _, _ := strings.Cut(strings.ToLower(name), "[]")
			families[family] = true
		}
		if len(families) == len(first) && !match(t, asForm(a), asForm(first.Encode())) {
			t.Fatalf("it differs from %s", first.Encode())
		}
	})
}

type part struct {
	header  textproto.MIMEHeader
	content string
}

// partsOf returns nil for a body that is malformed.
func partsOf(text string) map[string][]part {
	parts := map[string][]part{}
	for reader := multipart.NewReader(strings.NewReader(text), "b"); ; {
		next, err := reader.NextRawPart()
		if err == io.EOF { //nolint:errorlint // a missing end comes as a wrapped EOF
			return parts
		} else if err != nil {
			return nil
		}
		content, err := io.ReadAll(next)
		if err != nil {
			return nil
		}
		parts[next.FormName()] = append(parts[next.FormName()], part{next.Header, string(content)})
	}
}

func FuzzMultipartBodies(f *testing.F) {
	f.Add(string(asMultipart("b|a:1&f;filename=x:2").Body.Bytes), string(asMultipart("b|f;filename=x:2&a:1").Body.Bytes))
	f.Add("--b\nA: 1\n\nx\n--b--\n", "\ufeff\r\n--b \r\nA: 1\r\n\r\nx\r\n--b--")
	f.Fuzz(func(t *testing.T, a, b string) {
		const contentType = "multipart/form-data; boundary=b"
		if first := partsOf(a); a != b && match(t, body(contentType, a), body(contentType, b)) && (first == nil || !reflect.DeepEqual(first, partsOf(b))) {
			t.Fatal("they match")
		}
	})
}

func FuzzMultipartFields(f *testing.F) {
	f.Add("line\r\n--one-\r\n", "茶")
	f.Add("", strings.Repeat("x", 3000))
	f.Fuzz(func(t *testing.T, a, b string) {
		const one, two = "7c1d0e5a93b24f68", "another (boundary)"
		if strings.Contains(a+b, one) || strings.Contains(a+b, two) {
			t.Skip()
		}
		req := spellMultipart([]field{{"a", a}, {"b", b}}, one)
		if !match(t, req, spellMultipart([]field{{"b", b}, {"a", a}}, two)) {
			t.Error("the boundary or the order counts")
		}
		if match(t, req, spellMultipart([]field{{"a", b}, {"b", a}}, one)) != (a == b) {
			t.Error("the values do not count")
		}
		if got := fingerprint.FormValues(req.Body, req.ContentType, "a"); len(a) < belowEveryLimit && !slices.Equal(got, []string{a}) {
			t.Errorf("the source gives %q", got)
		}
	})
}

func FuzzPath(f *testing.F) {
	f.Add("/%61%2fb/../%e8%8c%b6", "/a%2Fb/../%E8%8C%B6")
	f.Fuzz(func(t *testing.T, a, b string) {
		segments := func(path string) (decoded []string) {
			for segment := range strings.SplitSeq(path, "/") {
				text, err := url.PathUnescape(segment)
				if err != nil {
					return nil
				}
				decoded = append(decoded, text)
			}
			return decoded
		}
		first := segments(a)
		if a != b && match(t, fingerprint.Request{Path: a}, fingerprint.Request{Path: b}) && (first == nil || !slices.Equal(first, segments(b))) {
			t.Fatal("they match")
		}
		if clean := fingerprint.CleanPath(a); first != nil && fingerprint.CleanPath(clean) != clean {
			t.Fatalf("%q is not clean", clean)
		}
	})
}
