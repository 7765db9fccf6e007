package adapter_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/store/memstore"
)

// Handler is that of a small framework in which handlers return their errors.
type Handler func(http.ResponseWriter, *http.Request) error

// chain renders a handler's error inside the guard, so that the response to the error is what the guard judges.
type chain struct{ next Handler }

func (c chain) Serve(w http.ResponseWriter, r *http.Request) adapter.Ending {
	if err := c.next(w, r); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
	return adapter.Answered
}

func (chain) Describe(r *http.Request) *http.Request { return r }
func (chain) Route(*http.Request) string             { return "" }
func (chain) RouteNamesMethod(*http.Request) bool    { return false }
func (chain) Repeatable() bool                       { return true }

// Middleware is the framework's adapter.
func Middleware(guard *idemhttp.Guard, next Handler) Handler {
	adapted := guard.ForAdapter()
	return func(w http.ResponseWriter, r *http.Request) error {
		protected := adapted.Protect(w, r, chain{next})
		if protected {
			return nil
		}
		ctx, end := adapted.Pass(r.Context())
		if end != nil {
			defer end()
			r = r.WithContext(ctx)
		}
		return next(w, r)
	}
}

func Example() {
	store := memstore.New(memstore.Options{})
	defer store.Close()
	engine, err := idem.New(store, idem.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	guard, err := idemhttp.New(engine, idemhttp.Options{})
	if err != nil {
		log.Print(err)
		return
	}
	pay := Middleware(guard, func(w http.ResponseWriter, _ *http.Request) error {
		fmt.Println("charging the card")
		w.WriteHeader(http.StatusCreated)
		return nil
	})

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(context.Background(), http.MethodPost, "/payments", nil)
		r.Header.Set("Idempotency-Key", "order-7")
		err := pay(w, r)
		fmt.Println(w.Code, w.Header()[idemhttp.ReplayedHeader], err)
	}
	fmt.Println(engine.Shutdown(context.Background()))
	// Output:
	// charging the card
	// 201 [] <nil>
	// 201 [true] <nil>
	// <nil>
}
