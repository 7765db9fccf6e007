package idemhttp

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/internal/httpsyntax"
)

const (
	allowOrigin      = "Access-Control-Allow-Origin"
	allowCredentials = "Access-Control-Allow-Credentials"
	allowHeaders     = "Access-Control-Allow-Headers"
	requestHeaders   = "Access-Control-Request-Headers"
	exposedHeaders   = ReplayedHeader + ", " + ErrorHeader + ", " + ShouldRetryHeader + ", Retry-After"
)

// CORS returns middleware that lets pages on these origins send a key and read
// idem's headers and refusals. An origin is like "https://shop.example", or "*".
// keyHeaders defaults to Idempotency-Key and Idempotent-Token.
//
// Put it around the whole router, which must see preflight requests. Where the
// application answers CORS itself, its choice of methods, headers and
// credentials stands. Where it does not, the origins are allowed without credentials.
func CORS(origins []string, keyHeaders ...string) (func(http.Handler) http.Handler, error) {
	c := cors{keyHeaders: keyHeaders}
	if len(keyHeaders) == 0 {
		c.keyHeaders = []string{DefaultKeyHeader, TokenHeader}
	}
	for _, text := range origins {
		origin, err := parseOrigin(text)
		if err != nil {
			return nil, fmt.Errorf("idemhttp: %w", err)
		}
		c.origins = append(c.origins, origin)
	}
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { c.serve(w, r, next) })
	}, nil
}

// parseOrigin returns the origin as a browser would send it.
func parseOrigin(text string) (string, error) {
	if text == "*" {
		return text, nil
	}
	u, err := url.Parse(strings.ToLower(strings.TrimSuffix(text, "/")))
	if err != nil || u.Scheme == "" || u.Host == "" || u.Path != "" || u.RawQuery != "" || u.User != nil || strings.Contains(u.Host, "*") {
		return "", fmt.Errorf("%q is not an origin: write a scheme and a host, such as https://shop.example, or *", text)
	}
	defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
	return u.Scheme + "://" + strings.TrimSuffix(u.Host, defaultPort), nil
}

type cors struct{ origins, keyHeaders []string }

func (c *cors) serve(w http.ResponseWriter, r *http.Request, next http.Handler) {
	origin := r.Header.Get("Origin")
	named := slices.Contains(c.origins, origin)
	switch {
	case origin == "" || !named && !slices.Contains(c.origins, "*"):
		next.ServeHTTP(w, r)
	case r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "":
		c.preflight(w, r, next, origin)
	default:
		serveWithHeaderHook(w, r, next, func(header http.Header) {
			// A replay may carry the Access-Control-Allow-Origin of the first request, which may have come from another origin.
			allowed := header.Get(allowOrigin)
			if stale := header.Get(ReplayedHeader) != "" && allowed != "*" && allowed != origin; allowed == "" || stale {
				header.Set(allowOrigin, origin)
				header.Del(allowCredentials) // the application did not give that to this origin
			}
			if named && header.Get(ErrorHeader) != "" {
				header.Set(allowCredentials, "true")
			}
			header.Add("Access-Control-Expose-Headers", exposedHeaders)
			varyByOrigin(header)
		})
	}
}

// preflight asks the application without naming the key header, since many CORS
// libraries refuse the whole request over one header that they do not know.
func (c *cors) preflight(w http.ResponseWriter, r *http.Request, next http.Handler, origin string) {
	var others []string
	for name := range strings.SplitSeq(strings.Join(r.Header[requestHeaders], ","), ",") {
		name = strings.TrimSpace(name)
		if name != "" && !httpsyntax.HasToken(c.keyHeaders, name) {
			others = append(others, name)
		}
	}
	inner := r.Clone(r.Context())
	delete(inner.Header, requestHeaders)
	if len(others) > 0 {
		inner.Header.Set(requestHeaders, strings.Join(others, ","))
	}
	answer := headersOnly{}
	next.ServeHTTP(answer, inner)

	header := w.Header()
	if answer.Header().Get(allowOrigin) != "" {
		maps.DeleteFunc(answer, func(name string, _ []string) bool {
			return !strings.HasPrefix(name, "Access-Control-") && name != "Vary"
		})
		maps.Copy(header, answer.Header())
		others = header[allowHeaders]
	} else {
		header.Set(allowOrigin, origin)
		header.Set("Access-Control-Allow-Methods", r.Header.Get("Access-Control-Request-Method"))
	}
	header.Set(allowHeaders, strings.Join(slices.Concat(others, c.keyHeaders), ", "))
	varyByOrigin(header)
	w.WriteHeader(http.StatusNoContent)
}

func varyByOrigin(header http.Header) {
	if !httpsyntax.HasToken(header["Vary"], "Origin") {
		header.Add("Vary", "Origin")
	}
}

// headersOnly is a response writer that drops the status and the body.
type headersOnly http.Header

func (h headersOnly) Header() http.Header          { return http.Header(h) }
func (headersOnly) WriteHeader(int)                {}
func (headersOnly) Write(part []byte) (int, error) { return len(part), nil }
