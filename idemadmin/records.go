package idemadmin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/census"
	"github.com/idem/idem/internal/rules"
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

// Page is part of a listing, which is complete when Next is empty.
type Page struct {
	Records []Record `json:"records"`
	Next    string   `json:"next,omitempty"`
}

func (a *admin) describe(stored *idem.Record) (record Record, visible bool) {
	info, err := stored.Info()
	if err != nil {
		info = idem.Info{State: stored.State, StartedAt: stored.ClaimedAt, StoppedBy: stored.LeaseUntil, ExpiresAt: stored.ExpiresAt}
		record.Unreadable = "it is encrypted under another key, or from a newer release"
	}
	version := sha256.Sum256(stored.Owner[:]) // the owner itself is the right to write
	record.ID, record.Key, record.State, record.Version = stored.ID.String(), info.Key, info.State.String(), hex.EncodeToString(version[:8])
	record.Namespace, record.Strategy, record.Op, record.Scope = info.Namespace, info.Strategy, info.Op, info.Scope
	record.Method, record.Path, record.Attempt, record.Instance = info.Method, info.Path, info.Attempt, info.Instance
	record.StartedAt, record.StoppedBy, record.ExpiresAt = info.StartedAt.UTC(), info.StoppedBy.UTC(), info.ExpiresAt.UTC()
	for _, label := range info.Labels {
		if record.Labels == nil {
			record.Labels = map[string]string{}
		}
		record.Labels[label.Name] = label.Value
	}
	own := a.engine.Namespace()
	return record, !census.IsInternal(info.Strategy) && (own == "" || own == info.Namespace)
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
	record, visible := a.describe(&stored)
	if stored.State == idem.Absent || !visible {
		return stored, record, refuse(http.StatusNotFound, "There is no record %s. It may have been released, or have expired.", text)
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

type filter struct {
	state, key, label, search string
	since                     time.Time
}

func parseFilter(query url.Values) (f filter, limit int, err error) {
	f = filter{state: query.Get("state"), key: query.Get("key"), label: query.Get("label"), search: query.Get("search")}
	if !slices.Contains([]string{"", "running", "done", "unknown"}, f.state) {
		return f, 0, refuse(http.StatusBadRequest, "The state %.40q is not running, done or unknown.", f.state)
	}
	if query.Has("since") {
		if f.since, err = time.Parse(time.RFC3339, query.Get("since")); err != nil {
			return f, 0, refuse(http.StatusBadRequest, "since is not a time like 2027-01-31T09:00:00Z.")
		}
	}
	if limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), "100")); err != nil || limit < 1 || limit > maxPage {
		return f, 0, refuse(http.StatusBadRequest, "limit is not a number from 1 to %d.", maxPage)
	}
	return f, limit, nil
}

func (f *filter) takes(record *Record) bool {
	return (f.state == "" || f.state == record.State) && !record.StartedAt.Before(f.since) && (f.key == "" || f.key == record.Key) &&
		(f.label == "" || record.hasLabel(f.label)) && (f.search == "" || f.search == record.Key || record.hasLabel(f.search))
}

func (r *Record) hasLabel(text string) bool {
	for name, value := range r.Labels {
		if text == value || text == name+"="+value {
			return true
		}
	}
	return false
}

const (
	maxPage = 1000
	// searchTime is how long one request looks for a record that fits, before it leaves the rest to the next.
	searchTime = 2 * time.Second
)

func (a *admin) list(r *http.Request) (Page, error) {
	f, limit, err := parseFilter(r.URL.Query())
	if err != nil {
		return Page{}, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTime)
	defer cancel()
	page := Page{Records: []Record{}, Next: r.URL.Query().Get("after")}
	for start := time.Now(); ; {
		found, err := a.store.List(ctx, idem.Query{Unfinished: f.state == "running" || f.state == "unknown", After: page.Next, Limit: limit})
		if errors.Is(err, rules.ErrBadCursor) {
			return Page{}, refuse(http.StatusBadRequest, "after is not the next of a page.")
		} else if err != nil {
			return Page{}, err
		}
		for i := range found.Records {
			if record, visible := a.describe(&found.Records[i]); visible && f.takes(&record) {
				page.Records = append(page.Records, record)
			}
		}
		if page.Next = found.Next; page.Next == "" || len(page.Records) > 0 || time.Since(start) > searchTime {
			return page, nil
		}
	}
}
