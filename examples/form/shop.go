package main

import (
	_ "embed"
	"html/template"
	"log"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/idem/idem/idemhttp"
)

var (
	//go:embed page.html
	pageText     string
	pageTemplate = template.Must(template.New("page").Parse(pageText))
)

type order struct{ Name, Quantity string }

type page struct {
	order
	Token, Problem string
	Orders         []order
}

type shop struct {
	guard   *idemhttp.Guard
	payment time.Duration

	mu     sync.Mutex
	orders []order
}

func (s *shop) showForm(w http.ResponseWriter, r *http.Request) {
	token, err := s.guard.IssueToken(r)
	if err != nil {
		log.Printf("issue a token: %v", err)
		http.Error(w, "The shop is not available. Try again shortly.", http.StatusServiceUnavailable)
		return
	}
	render(w, http.StatusOK, page{Token: token.Value, order: order{Quantity: "1"}})
}

// checkOut makes a new order on each call. It needs no code for repeats, because the guard answers those without calling it.
func (s *shop) checkOut(w http.ResponseWriter, r *http.Request) {
	o := order{strings.TrimSpace(r.PostFormValue("name")), strings.TrimSpace(r.PostFormValue("quantity"))}
	if quantity, err := strconv.Atoi(o.Quantity); o.Name == "" || err != nil || quantity < 1 {
		// A 4xx leaves the token unspent, so the corrected form can carry the same one.
		render(w, http.StatusBadRequest, page{Token: r.PostFormValue(idemhttp.TokenField), order: o, Problem: "Give a name, and a quantity of 1 or more."})
		return
	}
	time.Sleep(s.payment)
	s.mu.Lock()
	s.orders = append(s.orders, o)
	s.mu.Unlock()
	http.Redirect(w, r, "/orders", http.StatusSeeOther)
}

func (s *shop) showOrders(w http.ResponseWriter, _ *http.Request) {
	s.mu.Lock()
	orders := slices.Clone(s.orders)
	s.mu.Unlock()
	render(w, http.StatusOK, page{Orders: orders})
}

func render(w http.ResponseWriter, status int, p page) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	// "private" keeps a shared cache from giving one token to two visitors. "no-store" would be wrong here:
	// the back button would then fetch the form again, with a new token that allows a second order.
	w.Header().Set("Cache-Control", "private, no-cache")
	w.WriteHeader(status)
	if err := pageTemplate.Execute(w, p); err != nil {
		log.Printf("write the page: %v", err)
	}
}
