package idemadmin

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/idem/idem"
)

// Ref names a record. If Version is set, the change is refused when the record has another version.
type Ref struct {
	ID      string `json:"id"`
	Version string `json:"version,omitempty"`
}

// Change asks to release or to resolve records.
type Change struct {
	Records []Ref `json:"records"`
	// Result is what a resolved record replays. A release takes none.
	Result *Result `json:"result,omitempty"`
	// Force releases a record whose work may still be running.
	Force  bool   `json:"force,omitempty"`
	DryRun bool   `json:"dry_run,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// Changed says what became of one record. Record describes it as it was before the change.
type Changed struct {
	Record Record `json:"record"`
	// Error is set if the write failed after all records had been checked, because the record changed or the store failed.
	Error string `json:"error,omitempty"`
}

// Report has an entry for each record of a change.
type Report struct {
	Results []Changed `json:"results"`
}

const (
	maxRecords     = 10_000
	maxChangeBytes = 16 << 20
	// concurrency is how many records are read or written at once, so that the store's writes can share their syncs.
	concurrency = 16
)

// write makes a change that has been checked.
type write func(context.Context) error

type planner func(change *Change, stored *idem.Record, record *Record) (write, error)

func (a *admin) release(r *http.Request) (Report, error) {
	return a.change(r, "released", a.planRelease)
}
func (a *admin) resolve(r *http.Request) (Report, error) {
	return a.change(r, "resolved", a.planResolve)
}

// change carries out a release or a resolve. It checks every record before it changes any.
func (a *admin) change(r *http.Request, action string, plan planner) (Report, error) {
	var change Change
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxChangeBytes))
	decoder.DisallowUnknownFields() // a misspelt dry_run must not turn a dry run into a real change
	if err := decoder.Decode(&change); err != nil {
		return Report{}, refuse(http.StatusBadRequest, "The body is not a change: %v.", err)
	} else if len(change.Records) == 0 || len(change.Records) > maxRecords {
		return Report{}, refuse(http.StatusBadRequest, "A change must name from 1 to %d records.", maxRecords)
	}
	seen := map[Ref]bool{}
	refs := slices.DeleteFunc(change.Records, func(ref Ref) bool {
		defer func() { seen[ref] = true }()
		return seen[ref]
	})
	report, writes, failures := Report{make([]Changed, len(refs))}, make([]write, len(refs)), make([]error, len(refs))
	each(len(refs), func(i int) {
		var stored idem.Record
		stored, report.Results[i].Record, failures[i] = a.findSettleable(r.Context(), refs[i])
		if failures[i] == nil {
			writes[i], failures[i] = plan(&change, &stored, &report.Results[i].Record)
		}
	})
	if i := slices.IndexFunc(failures, func(err error) bool { return err != nil }); i >= 0 {
		problem := problemOf(failures[i])
		problem.Detail += " Nothing was changed."
		if problem.Status != http.StatusServiceUnavailable {
			problem.Record = refs[i].ID
		}
		return Report{}, problem
	} else if change.DryRun {
		return report, nil
	}
	each(len(refs), func(i int) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), storeTime)
		defer cancel()
		result := &report.Results[i]
		log := a.engine.Logger().With("action", action, "id", result.Record.ID, "key", result.Record.Key, "was", result.Record.State, "force", change.Force, "reason", change.Reason, "from", r.RemoteAddr)
		if err := writes[i](ctx); err != nil {
			result.Error = problemOf(err).Detail
			log.Warn("audit: an operator's change failed", "error", result.Error)
		} else {
			log.Warn("audit: an operator changed a record") // a warning, because that level is rarely turned off
		}
	})
	return report, nil
}

func each(count int, do func(i int)) {
	var workers sync.WaitGroup
	for first := range min(count, concurrency) {
		workers.Go(func() {
			for i := first; i < count; i += concurrency {
				do(i)
			}
		})
	}
	workers.Wait()
}

func (a *admin) findSettleable(ctx context.Context, ref Ref) (idem.Record, Record, error) {
	stored, record, err := a.find(ctx, ref.ID)
	switch {
	case err != nil:
	case record.Unreadable != "":
		err = refuse(http.StatusConflict, "The record %s cannot be read: %s.", record.ID, record.Unreadable)
	case ref.Version != "" && ref.Version != record.Version:
		err = errChanged(&record)
	case stored.State == idem.Done:
		err = refuse(http.StatusConflict, "The record %s is done, and a result never changes.", record.ID)
	}
	return stored, record, err
}

func errChanged(record *Record) error {
	return refuse(http.StatusConflict, "The record %s has changed meanwhile: look at it again.", record.ID)
}

// explain rewords the engine's error for a record that someone else has changed first.
func explain(err error, record *Record) error {
	if errors.Is(err, idem.ErrNotOwner) {
		return errChanged(record)
	}
	return err
}

func (a *admin) planRelease(change *Change, stored *idem.Record, record *Record) (write, error) {
	if left := record.StoppedBy.Sub(stored.ReadAt); left > 0 && !change.Force {
		problem := refuse(http.StatusConflict, "The work of record %s may still be running, for %v at least. Wait for that, or force the release.", record.ID, left.Truncate(time.Second)+time.Second)
		problem.Forcible = true
		return nil, problem
	} else if change.Result != nil {
		return nil, refuse(http.StatusBadRequest, "A release takes no result: resolve the record instead.")
	}
	return func(ctx context.Context) error {
		return explain(a.engine.Release(ctx, *stored), record)
	}, nil
}

func (a *admin) planResolve(change *Change, stored *idem.Record, record *Record) (write, error) {
	if record.State != idem.Unknown.String() {
		return nil, refuse(http.StatusConflict, "The work of record %s is running, and will store its own result.", record.ID)
	} else if change.Result == nil {
		return nil, refuse(http.StatusBadRequest, "The change has no result.")
	}
	result, err := change.Result.encode(record)
	// A record does not say what its route's retention is, so a resolved record is kept for ever. Only a digest
	// record expires when its duplicate window ends, because it would otherwise refuse requests that are meant.
	keep := idem.Forever
	if record.Strategy == "digest" {
		keep = stored.ExpiresAt.Sub(stored.ReadAt)
	}
	return func(ctx context.Context) error {
		return explain(a.engine.Resolve(ctx, *stored, result, keep), record)
	}, err
}
