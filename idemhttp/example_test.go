package idemhttp_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/memstore"
	"github.com/idem/idem/store/sqlitestore"
)

func newPayments() http.Handler {
	charges := 0
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		charges++
		fmt.Fprint(w, "charge ", charges)
	})
}

// show sends a POST for each user, all with one key.
func show(handler http.Handler, path string, users ...string) {
	for _, user := range users {
		r, w := httptest.NewRequestWithContext(context.Background(), "POST", path, nil), httptest.NewRecorder()
		r.Header.Set("Idempotency-Key", "k")
		r.SetBasicAuth(user, "password")
		handler.ServeHTTP(w, r)
		fmt.Printf("%s: %s replayed=%q\n", user, w.Body, w.Header().Get("Idempotent-Replayed"))
	}
}

func Example() {
	dir, err := os.MkdirTemp("", "example-")
	if err == nil {
		err = errors.Join(serve(context.Background(), filepath.Join(dir, "idem.db"), http.NewServeMux(), newPayments()), os.RemoveAll(dir))
	}
	fmt.Println(err)
	// Output:
	// ada: charge 1 replayed=""
	// ada: charge 1 replayed="true"
	// <nil>
}

func serve(ctx context.Context, path string, mux *http.ServeMux, pay http.Handler) error {
	store, err := sqlitestore.Open(ctx, path)
	if err != nil {
		return err
	}
	defer store.Close()
	engine, err := idem.New(store, idem.Options{})
	if err != nil {
		return err
	}
	guard, err := idemhttp.New(engine, idemhttp.Options{})
	if err != nil {
		return err
	}
	mux.Handle("POST /payments", guard.Wrap(pay))

	show(mux, "/payments", "ada", "ada")
	return engine.Shutdown(ctx)
}

func userID(r *http.Request) string {
	user, _, _ := r.BasicAuth()
	return user
}

func ExampleGuard_With() {
	store, mux, pay := memstore.New(memstore.Options{}), http.NewServeMux(), newPayments()
	engine, err := idem.New(store, idem.Options{})
	if err != nil {
		log.Fatal(err)
	}

	guard, err := idemhttp.New(engine, idemhttp.Options{Scope: userID})
	if err != nil {
		log.Fatal(err)
	}
	strict, err := guard.With(func(o *idemhttp.Options) {
		o.Required = true
		o.Labels = []string{"json:order_id"}
		o.Policy.Retention = idem.Forever
	})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /payments", strict.Wrap(pay))

	show(mux, "/payments", "ada", "bo", "ada")
	fmt.Println(engine.Shutdown(context.Background()), store.Close())
	// Output:
	// ada: charge 1 replayed=""
	// bo: charge 2 replayed=""
	// ada: charge 1 replayed="true"
	// <nil> <nil>
}
