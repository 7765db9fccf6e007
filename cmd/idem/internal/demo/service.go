package demo

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// bankTime is how long a charge takes. It is long enough for a second click to arrive while the first is being charged.
const bankTime = 50 * time.Millisecond

// service is a payment API that knows nothing of idempotency.
type service struct {
	mu      sync.Mutex
	charged bill
	// onCharge, if set, is called between a charge and its answer.
	onCharge func()
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var payment struct {
		Dollars int `json:"dollars"`
		// LoseReply makes the connection drop after the charge.
		LoseReply bool `json:"lose_reply"`
	}
	if err := json.NewDecoder(r.Body).Decode(&payment); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	s.charged = bill{s.charged.charges + 1, s.charged.dollars + payment.Dollars}
	number, onCharge := s.charged.charges, s.onCharge
	s.onCharge = nil
	s.mu.Unlock()
	if onCharge != nil {
		onCharge()
	}
	time.Sleep(bankTime)
	if payment.LoseReply {
		panic(http.ErrAbortHandler)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"charge":%d,"dollars":%d}`, number, payment.Dollars)
}

func (s *service) afterNextCharge(call func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.onCharge = call
}

// bill is what the service has charged.
type bill struct{ charges, dollars int }

// takeBill returns the charges since the last call, and starts a new bill.
func (s *service) takeBill() (b bill) {
	s.mu.Lock()
	defer s.mu.Unlock()
	b, s.charged = s.charged, bill{}
	return b
}
