package frameworks_test

import (
	"context"
	"crypto/rand"
	"io"
	"log"
	"net/http"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"

	"github.com/idem/idem/idemhttp/guardtest"
)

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
	return func(w http.ResponseWriter, r *http.Request) { app.Handle(guardtest.HTTPCall{Writer: w, Request: r}) }
}

func TestNetHTTP(t *testing.T) {
	guardtest.Run(t, guardtest.Framework{User: plainUser, Repeats: true, Serve: func(t *testing.T, app guardtest.App) string {
		outer, route := plainStack(app)
		mux := http.NewServeMux()
		mux.Handle("/items/{id}", route.Handler(plainHandler(app)))
		mux.Handle("POST /tokens", app.Guard.TokenHandler())
		return guardtest.Listen(t, outer.Handler(mux))
	}})
}

func TestChi(t *testing.T) {
	guardtest.Run(t, guardtest.Framework{User: plainUser, Repeats: true, Serve: func(t *testing.T, app guardtest.App) string {
		outer, route := plainStack(app)
		router := chi.NewRouter()
		router.Use(outer...)
		router.With(route...).Handle("/items/{id}", plainHandler(app))
		router.Method("POST", "/tokens", app.Guard.TokenHandler())
		return guardtest.Listen(t, router)
	}})
}
