package demo

import (
	"encoding/json"
	"fmt"
	"net/http"
	"sync"
	"time"
)

// bankTime is long enough for a second click to arrive while the first is being charged.
const bankTime = 50 * time.Millisecond

// service is a payment API that knows nothing of idempotency.
type service struct {
	mu      sync.Mutex
	charges []int
	// onCharge, if set, is called between a charge and its answer.
	onCharge func()
}

func (s *service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var payment struct {
		Dollars int `json:"dollars"`
	}
	if err := json.NewDecoder(r.Body).Decode(&payment); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	s.charges = append(s.charges, payment.Dollars)
	number, onCharge := len(s.charges), s.onCharge
	s.onCharge = nil
	s.mu.Unlock()
	if onCharge != nil {
		onCharge()
	}
	time.Sleep(bankTime)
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

// settle returns the charges since the last call.
func (s *service) settle() (b bill) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, dollars := range s.charges {
		b.charges++
		b.dollars += dollars
	}
	s.charges = nil
	return b
}
