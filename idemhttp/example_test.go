package idemhttp_test

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/lock"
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

func newGuard(options idemhttp.Options) (guard *idemhttp.Guard, stop func()) {
	store := memstore.New(memstore.Options{})
	engine, err := idem.New(store, idem.Options{})
	if err != nil {
		log.Fatal(err)
	}
	if guard, err = idemhttp.New(engine, options); err != nil {
		log.Fatal(err)
	}
	return guard, func() {
		if err := errors.Join(engine.Shutdown(context.Background()), store.Close()); err != nil {
			log.Fatal(err)
		}
	}
}

func newRequest(path, body string) *http.Request {
	r := httptest.NewRequestWithContext(context.Background(), "POST", path, strings.NewReader(body))
	r.SetBasicAuth("ada", "password")
	r.Header.Set("Content-Type", "application/json")
	return r
}

// post shows what a body, with a header if one is given, gets.
func post(handler http.Handler, path, body string, header ...string) {
	r, w := newRequest(path, body), httptest.NewRecorder()
	if len(header) > 0 {
		r.Header.Set(header[0], header[1])
	}
	handler.ServeHTTP(w, r)
	fmt.Println(path, w.Code, cmp.Or(w.Header().Get("Idempotency-Error"), w.Body.String()))
}

func Example_strategies() {
	guard, stop := newGuard(idemhttp.Options{Scope: userID})
	defer stop()
	mux, checkout, transfer, order := http.NewServeMux(), newPayments(), newPayments(), newPayments()

	mux.Handle("POST /checkout", guard.Token().Wrap(checkout))
	mux.Handle("POST /transfers", guard.Digest("json:nonce").Wrap(transfer))
	mux.Handle("POST /orders", guard.Resource("json:order_id").Wrap(order))
	mux.Handle("POST /_idem/tokens", guard.TokenHandler())

	token, err := guard.IssueToken(newRequest("/", ""))
	if err != nil {
		fmt.Println(err)
	}
	post(mux, "/checkout", `{}`, idemhttp.TokenHeader, token.Value)
	post(mux, "/checkout", `{}`, idemhttp.TokenHeader, token.Value)
	post(mux, "/transfers", `{"cents":500,"nonce":"a"}`)
	post(mux, "/transfers", `{"cents":500,"nonce":"b"}`)
	post(mux, "/orders", `{"order_id":7,"cents":500}`)
	post(mux, "/orders", `{"order_id":7,"cents":900}`)
	// Output:
	// /checkout 200 charge 1
	// /checkout 200 charge 1
	// /transfers 200 charge 1
	// /transfers 409 duplicate
	// /orders 200 charge 1
	// /orders 422 key-reused
}

func isFromCourier(r *http.Request, _ []byte) error {
	if subtle.ConstantTimeCompare([]byte(r.Header.Get("Courier-Key")), []byte("agreed")) != 1 {
		return errors.New("the key is not the courier's")
	}
	return nil
}

func ExampleGuard_Webhook() {
	guard, stop := newGuard(idemhttp.Options{})
	defer stop()
	mux, onEvent, secret := http.NewServeMux(), newPayments(), "whsec_example"

	stripe := idemhttp.Webhook{Sender: idemhttp.Stripe, Secrets: []string{secret}}
	mux.Handle("POST /hooks/stripe", guard.Webhook(stripe).Wrap(onEvent))
	mux.Handle("POST /hooks/courier", guard.Webhook(idemhttp.Webhook{Verify: isFromCourier}, "json:event.id").Wrap(onEvent))

	post(mux, "/hooks/stripe", `{"id":"evt_1"}`)
	post(mux, "/hooks/courier", `{"event":{"id":1,"try":1}}`, "Courier-Key", "agreed")
	post(mux, "/hooks/courier", `{"event":{"id":1,"try":2}}`, "Courier-Key", "agreed")
	// Output:
	// /hooks/stripe 401 signature-invalid
	// /hooks/courier 200 charge 1
	// /hooks/courier 200 charge 1
}

func ExampleLock() {
	store, mux := memstore.New(memstore.Options{}), http.NewServeMux()
	engine, _ := idem.New(store, idem.Options{})
	locker, _ := lock.New(store, lock.Options{})
	deduct := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "fenced: ", lock.Token(r.Context()) > 0) })

	guard, err := idemhttp.New(engine, idemhttp.Options{Lock: idemhttp.Lock{Locker: locker, From: []string{"path:sku"}}})
	if err != nil {
		log.Fatal(err)
	}
	mux.Handle("POST /stock/{sku}/deduct", guard.Wrap(deduct))

	show(mux, "/stock/tea/deduct", "ada")
	// Output: ada: fenced: true replayed=""
}
