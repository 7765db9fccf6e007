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
	// Unreadable says why the record's description is missing, for example because its encryption key is.
	Unreadable string `json:"unreadable,omitempty"`
	// Steps are the steps that the work of an unfinished record has finished, oldest first.
	Steps []FinishedStep `json:"steps,omitempty"`
	// Result is set only when a single record is shown, and that record is done.
	Result *Result `json:"result,omitempty"`
}

// FinishedStep is a step that a retry of the record's request will not run again.
type FinishedStep struct {
	Name       string    `json:"name"`
	FinishedAt time.Time `json:"finished_at"`
}

func describe(stored *idem.Record) Record {
	info, unreadable := stored.Info()
	version := sha256.Sum256(stored.Owner[:]) // the owner itself is not shown, since it allows writing the record
	record := Record{
		ID: stored.ID.String(), Key: info.Key, State: info.State.String(), Version: hex.EncodeToString(version[:8]),
		Namespace: info.Namespace, Strategy: info.Strategy, Op: info.Op, Scope: info.Scope,
		Method: info.Method, Path: info.Path, Labels: census.Labels(&info), Attempt: info.Attempt, Instance: info.Instance,
		StartedAt: info.StartedAt.UTC(), StoppedBy: info.StoppedBy.UTC(), ExpiresAt: info.ExpiresAt.UTC(),
	}
	if unreadable != nil {
		record.Unreadable = "it is encrypted under another key, or from a newer release"
	}
	return record
}

// addSteps lists the finished steps of a record that is not done.
func (a *admin) addSteps(ctx context.Context, stored *idem.Record, record *Record) error {
	if record.Unreadable != "" {
		return nil
	}
	steps, err := a.engine.Steps(ctx, *stored)
	for _, step := range steps {
		record.Steps = append(record.Steps, FinishedStep{step.Name, step.FinishedAt.UTC()})
	}
	return err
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
	stored, err = a.engine.Lookup(ctx, idem.ID(id))
	if err != nil {
		return stored, record, err
	}
	record = describe(&stored)
	if stored.State == idem.Absent {
		return stored, record, refuse(http.StatusNotFound, "There is no record %s. It may have been released, or have expired.", text)
	} else if a.isForeign(&record) {
		return stored, record, refuse(http.StatusNotFound, "The record %s is of the namespace %q, and not of this one.", text, record.Namespace)
	}
	err = a.addSteps(ctx, &stored, &record)
	return stored, record, err
}

func (a *admin) show(r *http.Request) (Record, error) {
	stored, record, err := a.find(r.Context(), r.PathValue("id"))
	if err == nil && stored.State == idem.Done && record.Unreadable == "" {
		record.Result = decodeResult(stored.Result, r.URL.Query().Get("body") == "true")
	}
	return record, err
}
