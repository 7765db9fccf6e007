package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strconv"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/sqlkit"
)

// A request's X-Status header can ask the work to go wrong at one of these points. The header also goes to the bank.
const (
	declineAtOnce      = http.StatusTooManyRequests
	failBeforeLastStep = http.StatusServiceUnavailable
	failAfterLastStep  = http.StatusInsufficientStorage
)

var errAskedFor = errors.New("the request asked for this failure")

// payouts is the work: it reserves money, has a bank wire it, and confirms the payout.
// The first and the last step each add a row to the table effects.
type payouts struct {
	pool *sql.DB
	db   *idemsql.DB[*sql.Tx]
	bank *http.Client
}

func (p *payouts) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	askedFor, _ := strconv.Atoi(r.Header.Get("X-Status")) // the tests always send a number
	if askedFor == declineAtOnce {
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	reservation, err := p.addRow(r, "reserve", rand.Text())
	if err != nil {
		// Under hold, a 500 from work that has done nothing would rightly be stored.
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	answer, err := p.wireAndConfirm(r, reservation, askedFor)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, answer) // the guard buffers it
}

func (p *payouts) wireAndConfirm(r *http.Request, reservation string, askedFor int) (answer string, err error) {
	wire, err := idem.Step(r.Context(), "wire", func(ctx context.Context) (string, error) { return p.callBank(ctx, r) })
	if err != nil {
		return "", err
	}
	logResult(r, "wire", wire)
	if askedFor == failBeforeLastStep {
		return "", errAskedFor
	}
	answer, err = p.addRow(r, "confirm", reservation+"/"+rand.Text())
	if err == nil && askedFor == failAfterLastStep {
		return "", errAskedFor
	}
	return answer, err
}

// addRow is a step that adds a row with this value. It returns the value of the attempt that finished the step.
func (p *payouts) addRow(r *http.Request, step, value string) (string, error) {
	result, err := idemsql.Step(r.Context(), p.db, step, func(ctx context.Context, tx *sql.Tx) (string, error) {
		_, err := tx.ExecContext(ctx, inDialect("INSERT INTO effects VALUES (?, ?, ?)", 3), r.Header.Get("Idempotency-Key"), step, value)
		return value, err
	})
	if err == nil {
		logResult(r, step, result)
	}
	return result, err
}

func (p *payouts) callBank(ctx context.Context, r *http.Request) (string, error) {
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, *bankURL, nil)
	if err != nil {
		return "", err
	}
	call.Header = r.Header.Clone()
	call.Header.Set("X-Child-Key", idem.ChildKey(ctx, "bank"))
	reply, err := p.bank.Do(call)
	if err != nil {
		return "", idem.Uncertain(err)
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusCreated {
		return "", errors.New("the bank answered " + reply.Status)
	}
	wire, err := io.ReadAll(reply.Body)
	return string(wire), idem.Uncertain(err)
}

// findOut is the recover hook. The work has happened if its last step has added its row.
func (p *payouts) findOut(ctx context.Context, info idem.Info) (idemhttp.Response, idem.Verdict, error) {
	response := idemhttp.Response{Status: http.StatusCreated}
	query := inDialect("SELECT result FROM effects WHERE request_key = ? AND step = 'confirm'", 1)
	err := p.pool.QueryRowContext(ctx, query, info.Key).Scan(&response.Body)
	switch {
	case errors.Is(err, sql.ErrNoRows):
		slog.Info("hook said never happened")
		return response, idem.NeverHappened, nil
	case err != nil:
		return response, idem.StillUnknown, err
	}
	slog.Info("hook said happened")
	return response, idem.Happened, nil
}

// logResult tells the tests what a step has returned. The engine's own log lines name a step by step_key.
func logResult(r *http.Request, step, result string) {
	slog.Info("step returned", "key", r.Header.Get("Idempotency-Key"), "step", step, "result", result, "step_key", idem.ChildKey(r.Context(), ""))
}

func inDialect(statement string, parameters int) string {
	if *driver == "pgx" {
		return sqlkit.Numbered(statement, parameters)
	}
	return statement
}
