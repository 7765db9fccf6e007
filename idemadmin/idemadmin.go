// Package idemadmin is the HTTP API through which operators find records, and settle those whose outcome is unknown.
// It describes itself at /api/openapi.yaml. Its clients are the dashboard, which it serves at /, and the command idem keys.
package idemadmin

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/cached"
	"github.com/idem/idem/internal/census"
	"github.com/idem/idem/internal/httpsyntax"
)

// Options configure the handler. The zero value answers only this machine.
type Options struct {
	// Token, if set, must be sent as a bearer token. The API then answers any host.
	// The dashboard's own files hold no data and need no token: the page asks the operator for it.
	Token string
	// Metrics, if set, is served at /metrics, behind the same checks.
	Metrics http.Handler
}

//go:embed openapi.yaml
var description string

type admin struct {
	Options
	engine  *idem.Engine
	history *history
	count   cached.Value[census.Count]
	mux     *http.ServeMux
}

// New returns the API for the records of an engine's store. It leaves those of other namespaces alone.
// Each change is a line in the engine's log. To mount the API below a path, use [http.StripPrefix].
func New(engine *idem.Engine, options Options) (http.Handler, error) {
	if engine == nil || engine.Store() == nil {
		return nil, errors.New("idemadmin: the engine is nil or has no store: give it one from idem.New. That of idemsql has no unknown records to settle")
	}
	a := &admin{Options: options, engine: engine, history: newHistory(), mux: http.NewServeMux()}
	a.count.Load = func() (census.Count, error) { return census.Take(context.Background(), engine) }
	engine.Observe(idem.Observer{Leave: a.history.count})
	a.mux.HandleFunc("GET /api/openapi.yaml", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/yaml")
		_, _ = io.WriteString(w, description) // the client has gone
	})
	a.mux.HandleFunc("GET /api/overview", answer(a.overview))
	a.mux.HandleFunc("GET /api/records", answer(a.list))
	a.mux.HandleFunc("GET /api/records/{id}", answer(a.show))
	a.mux.HandleFunc("POST /api/records/release", answer(a.release))
	a.mux.HandleFunc("POST /api/records/resolve", answer(a.resolve))
	if options.Metrics != nil {
		a.mux.Handle("GET /metrics", options.Metrics)
	}
	return a, nil
}

func (a *admin) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	want, given := sha256.Sum256([]byte("Bearer "+a.Token)), sha256.Sum256([]byte(r.Header.Get("Authorization")))
	file := dashboardFileFor(r)
	switch {
	case a.Token != "" && file == nil && subtle.ConstantTimeCompare(want[:], given[:]) != 1:
		w.Header().Set("WWW-Authenticate", "Bearer")
		refuse(http.StatusUnauthorized, "The admin token is missing or wrong: send it as Authorization: Bearer TOKEN.").Write(w)
	case a.Token == "" && !isLocal(r):
		refuse(http.StatusForbidden, "Without a token, the admin API answers only this machine, under its own name.").Write(w)
	case new(http.CrossOriginProtection).Check(r) != nil:
		refuse(http.StatusForbidden, "The admin API does not answer pages from another origin.").Write(w)
	case file != nil:
		file.ServeHTTP(w, r)
	default:
		a.mux.ServeHTTP(w, r)
	}
}

// isLocal reports whether a request comes straight from this machine. It is false for a page that has pointed
// its own host name at this machine (DNS rebinding), and for a request that a local proxy has forwarded.
func isLocal(r *http.Request) bool {
	return httpsyntax.IsLoopback(r.RemoteAddr) && httpsyntax.IsLoopback(r.Host) && r.Header["X-Forwarded-For"] == nil && r.Header["Forwarded"] == nil
}

// Problem is the body of an error, as in RFC 9457.
type Problem struct {
	Status int    `json:"status"`
	Title  string `json:"title"`
	Detail string `json:"detail"`
	// Record is the id of the first record that stopped a change, as it was given.
	Record string `json:"record,omitempty"`
	// Forcible says that the record would be released if the change set Force.
	Forcible bool `json:"forcible,omitempty"`
}

func (p *Problem) Error() string { return p.Detail }

func refuse(status int, format string, args ...any) *Problem {
	return &Problem{Status: status, Title: http.StatusText(status), Detail: fmt.Sprintf(format, args...)}
}

func problemOf(err error) *Problem {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem
	} else if refusal, ok := errors.AsType[*idem.Error](err); ok && refusal.Err != nil {
		err = refusal.Err
	}
	return refuse(http.StatusServiceUnavailable, "The store has failed: %v.", err)
}

// Write answers a request with the problem.
func (p *Problem) Write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) //nolint:errchkjson // the client has gone
}

func answer[T any](handle func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := handle(r)
		if err != nil {
			problemOf(err).Write(w)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(body) // the client has gone
	}
}
