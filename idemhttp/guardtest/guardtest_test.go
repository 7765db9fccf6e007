package guardtest_test

import (
	"crypto/rand"
	"net/http"
	"testing"

	"github.com/klauspost/compress/gzhttp"

	"github.com/idem/idem/idemhttp/guardtest"
)

// TestServeMux runs the suite as the author of an adapter would, with nothing but public packages.
func TestServeMux(t *testing.T) {
	guardtest.Run(t, guardtest.Framework{
		Serve:   serve,
		User:    func(r *http.Request) string { return r.Header.Get("X-User") },
		Repeats: true,
	})
}

func serve(t *testing.T, app guardtest.App) string {
	t.Helper()
	var items http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		app.Handle(guardtest.HTTPCall{Writer: w, Request: r})
	})
	if app.CompressInside {
		items = app.Guard.Wrap(compress(t, items))
	} else {
		items = compress(t, app.Guard.Wrap(items))
	}
	mux := http.NewServeMux()
	mux.Handle("/items/{id}", items)
	mux.Handle("POST /tokens", app.Guard.TokenHandler())
	return guardtest.Listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Request-Id", rand.Text())
		defer recoverPanic(w)
		mux.ServeHTTP(w, r)
	}))
}

func compress(t *testing.T, next http.Handler) http.Handler {
	t.Helper()
	wrap, err := gzhttp.NewWrapper(gzhttp.MinSize(1), gzhttp.EnableZstd(false))
	if err != nil {
		t.Fatal(err)
	}
	return wrap(next)
}

func recoverPanic(w http.ResponseWriter) {
	switch recovered := recover(); recovered {
	case nil:
	case http.ErrAbortHandler:
		panic(recovered)
	default:
		w.WriteHeader(http.StatusInternalServerError)
	}
}
