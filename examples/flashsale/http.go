package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"log"
	"net/http"
	"strings"

	"github.com/idem/idem"
)

func (s *sale) serveBuy(w http.ResponseWriter, r *http.Request) {
	var request order
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&request)
	if err != nil || strings.TrimSpace(request.RequestID) == "" {
		reply(w, http.StatusBadRequest, problem{`the body must be like {"request_id":"r-1"}`})
		return
	}
	bought, err := s.buy(r.Context(), r.PathValue("sku"), request.RequestID)
	if err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusCreated, bought)
}

func (s *sale) serveProduct(w http.ResponseWriter, r *http.Request) {
	var left int
	if err := s.pool.QueryRowContext(r.Context(), `SELECT stock FROM products WHERE sku = ?`, r.PathValue("sku")).Scan(&left); err != nil {
		fail(w, err)
		return
	}
	reply(w, http.StatusOK, map[string]int{"stock": left})
}

type problem struct {
	Error string `json:"error"`
}

func fail(w http.ResponseWriter, err error) {
	switch {
	case errors.Is(err, sql.ErrNoRows):
		reply(w, http.StatusNotFound, problem{"no such product"})
	case errors.Is(err, errSoldOut):
		reply(w, http.StatusConflict, problem{err.Error()})
	case errors.Is(err, idem.ErrKeyReused):
		reply(w, http.StatusUnprocessableEntity, problem{"this request id was used for another product"})
	default:
		log.Print(err)
		w.Header().Set("Retry-After", "1")
		reply(w, http.StatusServiceUnavailable, problem{"send the same request again"})
	}
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(body); err != nil {
		log.Printf("write the response: %v", err)
	}
}
