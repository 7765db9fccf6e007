package idem

import (
	"context"
	"errors"
	"iter"
	"slices"
)

// The strategies of the records that idem keeps for itself. Operators do not see those records.
const (
	strategyRecover     = "recover"
	strategyStepLog     = "step-log"
	strategyTokenSecret = "token-secret"
)

var errNoStore = errors.New("idem: an engine on a ledger has no store to list")

// Lookup returns the record with this id. Its State is Absent if there is none, if it
// has been released, or if it is one that idem keeps for itself.
func (e *Engine) Lookup(ctx context.Context, id ID) (Record, error) {
	record, err := e.records.Get(ctx, id)
	if err != nil || isHidden(record) {
		return Record{ID: id}, err
	}
	return record, nil
}

// List returns a page of the records in the engine's store, without their results. It leaves out
// those that [Engine.Lookup] does not show. The records of other namespaces are included.
func (e *Engine) List(ctx context.Context, query Query) (Page, error) {
	if e.store == nil {
		return Page{}, errNoStore
	}
	page, err := e.store.List(ctx, query)
	page.Records = slices.DeleteFunc(slices.Clone(page.Records), isHidden)
	return page, err
}

// Unfinished yields the running and unknown records of the engine's namespace, whichever instance has made
// them. It includes the records that cannot be read, whose namespace is not known. After an error it stops.
func (e *Engine) Unfinished(ctx context.Context) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		query := Query{Unfinished: true, Limit: 1000}
		for {
			page, err := e.List(ctx, query)
			if err != nil {
				yield(Record{}, err)
				return
			}
			for _, record := range page.Records {
				info, unreadable := record.Info()
				if (unreadable != nil || info.Namespace == e.namespace) && !yield(record, nil) {
					return
				}
			}
			if page.Next == "" {
				return
			}
			query.After = page.Next
		}
	}
}

// Steps returns the steps that the work behind an unfinished record has finished, oldest first.
// A step that finished in the last 50 ms before its process died may be missing. It still does not run again.
func (e *Engine) Steps(ctx context.Context, record Record) ([]FinishedStep, error) {
	info, stored, err := record.describe()
	if err != nil || e.store == nil || record.State == Done || info.Strategy == strategyStep {
		return nil, err
	}
	log := newStepLog(e, record.ID, stored.fields.origin, e.policy)
	if _, err := log.read(ctx, stored.fields.firstLogPage); err != nil {
		return nil, err
	}
	return log.finishedSteps(), nil
}

// State tells a caller what has become of its own operation, and runs nothing. Only the identity
// and the credentials of the request count. Another caller's record reads as Absent.
func (e *Engine) State(req *Request) (State, error) {
	id := e.idOf(req)
	record, err := e.get(context.Background(), id)
	if err != nil || record.State == Absent {
		return Absent, err
	}
	info, stored, err := record.describe()
	if err != nil || !stored.belongsTo(req, id) {
		return Absent, err
	}
	return info.State, nil
}

func isHidden(record Record) bool {
	info, err := record.Info()
	return err == nil && (info.State == Absent || info.Strategy == strategyRecover || info.Strategy == strategyStepLog || info.Strategy == strategyTokenSecret)
}
