package main

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/idem/idem"
	"github.com/idem/idem/idemsql"
)

// input is what a handler gets of a request: the sku or the order's id from the path, and the decoded body.
type input[B any] struct {
	name string
	body B
}

type none struct{}

type answer[B any] struct {
	status int
	body   B
}

type refusal struct {
	status int
	why    string
}

func (r refusal) Error() string { return r.why }

// name is a sku or an id. In JSON it may be a string or a number.
type name string

func (n *name) UnmarshalJSON(text []byte) error {
	var number json.Number
	if !bytes.HasPrefix(text, []byte(`"`)) && json.Unmarshal(text, &number) == nil {
		*n = name(number)
		return nil
	}
	return json.Unmarshal(text, (*string)(n))
}

func (n name) check(what string) error {
	if text := string(n); strings.TrimSpace(text) == "" || len(text) > 200 || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return refusal{http.StatusBadRequest, "the " + what + " must be text of 1 to 200 bytes"}
	}
	return nil
}

// serve runs handle in one transaction. Behind the guard, Transact joins the
// guard's transaction, so that the handler's writes commit together with the request's record.
func serve[In, Out any](s *shop, handle func(context.Context, *sql.Tx, input[In]) (answer[Out], error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var out answer[Out]
		in, err := read[In](w, r)
		if err == nil {
			err = s.db.Transact(r.Context(), func(ctx context.Context, tx *sql.Tx) (err error) {
				out, err = handle(ctx, tx, in)
				return err
			})
		}
		if err != nil {
			refused := refusalOf(err)
			reply(w, refused.status, map[string]string{"error": refused.why})
		} else {
			reply(w, out.status, out.body)
		}
	})
}

func read[In any](w http.ResponseWriter, r *http.Request) (in input[In], err error) {
	in.name = cmp.Or(r.PathValue("sku"), r.PathValue("id"))
	if in.name != "" {
		if err := name(in.name).check("name in the path"); err != nil {
			return in, err
		}
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	body = bytes.TrimSpace(bytes.TrimPrefix(body, []byte("\ufeff")))
	if err == nil && len(body) > 0 {
		err = json.Unmarshal(body, &in.body)
	}
	if err != nil {
		return in, refusal{http.StatusBadRequest, "the body is not valid: " + err.Error()}
	}
	return in, nil
}

func refusalOf(err error) refusal {
	if refused, ok := errors.AsType[refusal](err); ok {
		return refused
	}
	if stale, ok := errors.AsType[*idemsql.VersionError](err); ok {
		return refusal{http.StatusConflict, stale.Error()}
	}
	if illegal, ok := errors.AsType[*idemsql.IllegalError](err); ok {
		return refusal{http.StatusConflict, "the order is " + illegal.From}
	}
	if errors.Is(err, idemsql.ErrNotFound) || errors.Is(err, sql.ErrNoRows) {
		return refusal{http.StatusNotFound, "there is no such sku or order"}
	}
	if !idemsql.IsConflict(err) && !errors.Is(err, idem.ErrLockBusy) {
		log.Printf("a request failed: %q", err)
	}
	return refusal{http.StatusServiceUnavailable, "the database is busy or down: send the same request again"}
}

func reply[B any](w http.ResponseWriter, status int, body B) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	if err := json.NewEncoder(w).Encode(body); err != nil {
		log.Printf("write the response: %v", err)
	}
}
