package idemadmin

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/census"
)

// Record is what the API says of a record.
type Record struct {
	ID    string `json:"id"`
	Key   string `json:"key"`
	State string `json:"state"`
	// Version changes when someone else takes the record over.
	Version   string            `json:"version"`
	Namespace string            `json:"namespace,omitempty"`
	Strategy  string            `json:"strategy"`
	Op        string            `json:"op,omitempty"`
	Scope     string            `json:"scope,omitempty"`
	Method    string            `json:"method,omitempty"`
	Path      string            `json:"path,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`
	Attempt   int               `json:"attempt"`
	Instance  string            `json:"instance"`
	StartedAt time.Time         `json:"started_at"`
	// StoppedBy is when the work counts as no longer running.
	StoppedBy time.Time `json:"stopped_by"`
	ExpiresAt time.Time `json:"expires_at"`
	// Unreadable says why the record's description is missing, as for want of its encryption key.
	Unreadable string `json:"unreadable,omitempty"`
	// Result is there for one record that is done.
	Result *Result `json:"result,omitempty"`
}

func describe(stored *idem.Record) (record Record, shown bool) {
	info, readable, shown := census.Describe(stored)
	version := sha256.Sum256(stored.Owner[:]) // the owner itself is the right to write
	record = Record{
		ID: stored.ID.String(), Key: info.Key, State: info.State.String(), Version: hex.EncodeToString(version[:8]),
		Namespace: info.Namespace, Strategy: info.Strategy, Op: info.Op, Scope: info.Scope,
		Method: info.Method, Path: info.Path, Labels: census.Labels(&info), Attempt: info.Attempt, Instance: info.Instance,
		StartedAt: info.StartedAt.UTC(), StoppedBy: info.StoppedBy.UTC(), ExpiresAt: info.ExpiresAt.UTC(),
	}
	if !readable {
		record.Unreadable = "it is encrypted under another key, or from a newer release"
	}
	return record, shown
}

func (a *admin) isForeign(record *Record) bool {
	return record.Unreadable == "" && record.Namespace != a.engine.Namespace()
}

// storeTime bounds one call to the store.
const storeTime = 30 * time.Second

func (a *admin) find(ctx context.Context, text string) (stored idem.Record, record Record, err error) {
	id, err := hex.DecodeString(text)
	if err != nil || len(id) != len(idem.ID{}) {
		return stored, record, refuse(http.StatusBadRequest, "%.80q is not a record's id, which has 64 hexadecimal digits. A listing has the ids.", text)
	}
	ctx, cancel := context.WithTimeout(ctx, storeTime)
	defer cancel()
	if stored, err = a.store.Get(ctx, idem.ID(id)); err != nil {
		return stored, record, err
	}
	record, shown := describe(&stored)
	if stored.State == idem.Absent || !shown {
		return stored, record, refuse(http.StatusNotFound, "There is no record %s. It may have been released, or have expired.", text)
	} else if a.isForeign(&record) {
		return stored, record, refuse(http.StatusNotFound, "The record %s is of the namespace %q, and not of this one.", text, record.Namespace)
	}
	return stored, record, nil
}

func (a *admin) show(r *http.Request) (Record, error) {
	stored, record, err := a.find(r.Context(), r.PathValue("id"))
	if err == nil && stored.State == idem.Done && record.Unreadable == "" {
		record.Result = decodeResult(stored.Result, r.URL.Query().Get("body") == "true")
	}
	return record, err
}
