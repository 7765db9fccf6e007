package guardtest

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"strings"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func mismatches(s *suite) {
	s.start(idemhttp.Options{Required: true, MaxRequestBytes: 100}, created)
	const ada = "Cookie: session=ada"
	first := s.post(ada).WantFresh(s, 201)
	for _, other := range [][3]string{
		{"PUT", "/items/7", `{"amount":1}`}, {"POST", "/items/8", `{"amount":1}`}, {"POST", "/items/7?a=1", `{"amount":1}`}, {"POST", "/items/7", `{"amount":2}`},
	} {
		s.send(other[0], other[1], other[2], theKey, ada).WantRefusal(s, 422, "key-reused", false)
	}
	s.post(ada, "Host: other.example").WantRefusal(s, 422, "key-reused", false)
	for _, credentials := range [][]string{nil, {"Cookie: session=eve"}, {ada, "Authorization: Bearer eve"}, {ada, "x-api-key: eve"}} {
		s.post(credentials...).WantRefusal(s, 409, "caller-mismatch", false)
	}
	s.post(ada, "Idempotency-Key: second").WantRefusal(s, 400, "key-invalid", false)
	s.send("POST", "/items/7", "{}").WantRefusal(s, 400, "key-missing", false)
	s.send("POST", "/items/7", "{}", "Accept: text/html").WantHeader(s, "Content-Type", "text/html; charset=utf-8")
	s.send("POST", "/items/7", strings.Repeat("x", 101), "Idempotency-Key: large").WantRefusal(s, 413, "body-too-large", false)
	s.post(ada).WantReplayOf(s, first)
	s.wantRuns(1)
}

func form(content string) (body, header string) {
	var text bytes.Buffer
	parts := multipart.NewWriter(&text)
	for i := range 20 {
		testkit.Check(parts.WriteField(fmt.Sprint("field", i), "value"))
		testkit.Must(io.WriteString(testkit.Must(parts.CreateFormFile(fmt.Sprint("file", i), "a.txt")), content))
	}
	testkit.Check(parts.Close())
	return text.String(), "Content-Type: " + parts.FormDataContentType()
}

func meaning(s *suite) {
	s.start(idemhttp.Options{}, created)
	first := s.send("POST", "/items/7?a=1&b=2", `{"a":1,"b":"é"}`, theKey).WantFresh(s, 201)
	s.send("POST", "/items/7?b=2&a=1", "{\r\n\"b\": \"\\u00e9\", \"a\": 1}", `Idempotency-Key: "k"`).WantReplayOf(s, first)

	upload := func(content string) testkit.Answer {
		body, header := form(content)
		return s.send("POST", "/items/7", body, header, "Idempotency-Key: upload")
	}
	first = upload("same").WantFresh(s, 201)
	for range 10 {
		upload("same").WantReplayOf(s, first)
	}
	upload("other").WantRefusal(s, 422, "key-reused", false)
	s.wantRuns(2)
}

func largeRequest(s *suite) {
	s.start(idemhttp.Options{}, func(c Call) { c.Send(http.StatusCreated, fmt.Sprintf("%x", sha256.Sum256(c.Body()))) })
	body := strings.Repeat(novel(), 1000)
	chunked := s.request("POST", "/items/7", body, theKey)
	chunked.ContentLength = -1
	first := s.do(chunked).WantFresh(s, 201).WantText(s, fmt.Sprintf("%x", sha256.Sum256([]byte(body))))
	s.send("POST", "/items/7", body, theKey).WantReplayOf(s, first)
	s.send("POST", "/items/7", body+"!", theKey).WantRefusal(s, 422, "key-reused", false)
}

func ownRefusals(s *suite) {
	s.start(idemhttp.Options{Required: true, Refuse: func(w http.ResponseWriter, r *http.Request, refusal idemhttp.Refusal) {
		fmt.Fprint(w, refusal.Code, " at ", r.URL.Path, " for ", s.framework.User(r), " in ", r.Header.Get("Accept-Language"))
	}}, created)
	s.send("POST", "/items/7", "", "X-User: ada", "Accept-Language: de").WantText(s, "key-missing at /items/7 for ada in de").WantHeader(s, "Idempotency-Error", "key-missing")
}
