package frameworks_test

import (
	"context"
	"crypto/rand"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/idem/idem/idemhttp/guardtest"
	"github.com/idem/idem/internal/testkit"
)

func listen(t *testing.T, handler http.Handler) string {
	t.Helper()
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL
}

type plainCall struct {
	w http.ResponseWriter
	r *http.Request
}

func (c plainCall) Context() context.Context     { return c.r.Context() }
func (c plainCall) Body() []byte                 { return testkit.Must(io.ReadAll(c.r.Body)) }
func (c plainCall) AddHeader(name, value string) { c.w.Header().Add(name, value) }
func (c plainCall) NotFound()                    { c.Send(http.StatusNotFound, rand.Text()) }

func (c plainCall) Send(status int, body string) {
	c.w.WriteHeader(status)
	_, _ = io.WriteString(c.w, body) // the client has gone
}

func (c plainCall) Stream(contentType string, write func(func(string)) error) {
	c.w.Header().Set("Content-Type", contentType)
	err := write(func(part string) {
		testkit.Must(io.WriteString(c.w, part))
		testkit.Check(http.NewResponseController(c.w).Flush())
	})
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}

type userKey struct{}

func plainUser(r *http.Request) string {
	user, _ := r.Context().Value(userKey{}).(string)
	return user
}

// plainStack returns the middleware of every route, and that of the guarded one.
func plainStack(app guardtest.App) (outer, route chi.Middlewares) {
	logger := middleware.RequestLogger(&middleware.DefaultLogFormatter{Logger: log.New(io.Discard, "", 0)})
	outer, route = chi.Middlewares{logger, middleware.Recoverer, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("X-Request-Id", rand.Text())
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, r.Header.Get("X-User"))))
		})
	}}, chi.Middlewares{app.Guard.Wrap}
	if app.CompressInside {
		return outer, append(route, middleware.Compress(1))
	}
	return append(outer, middleware.Compress(1)), route
}

func plainHandler(app guardtest.App) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { app.Handle(plainCall{w, r}) }
}

func TestNetHTTP(t *testing.T) {
	guardtest.Run(t, guardtest.Framework{User: plainUser, Repeats: true, Serve: func(t *testing.T, app guardtest.App) string {
		outer, route := plainStack(app)
		mux := http.NewServeMux()
		mux.Handle("/items/{id}", route.Handler(plainHandler(app)))
		mux.Handle("POST /tokens", app.Guard.TokenHandler())
		return listen(t, outer.Handler(mux))
	}})
}

func TestChi(t *testing.T) {
	guardtest.Run(t, guardtest.Framework{User: plainUser, Repeats: true, Serve: func(t *testing.T, app guardtest.App) string {
		outer, route := plainStack(app)
		router := chi.NewRouter()
		router.Use(outer...)
		router.With(route...).Handle("/items/{id}", plainHandler(app))
		router.Method("POST", "/tokens", app.Guard.TokenHandler())
		return listen(t, router)
	}})
}
