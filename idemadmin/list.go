package idemadmin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storekit"
)

// Page is part of a listing, which is complete when Next is empty.
type Page struct {
	Records []Record `json:"records"`
	Next    string   `json:"next,omitempty"`
	// LeftOut counts the records that may match but are not listed, by the reason for that.
	LeftOut map[string]int `json:"left_out,omitempty"`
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
		f.since, err = time.Parse(time.RFC3339, query.Get("since"))
		if err != nil {
			return f, 0, refuse(http.StatusBadRequest, "since is not a time like 2027-01-31T09:00:00Z.")
		}
	}
	limit, err = strconv.Atoi(cmp.Or(query.Get("limit"), "100"))
	if err != nil || limit < 1 || limit > maxPage {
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
	// searchTime is how long one request looks for a matching record. After that it returns an empty page, and the client asks for the next.
	searchTime = 2 * time.Second
)

func (a *admin) list(r *http.Request) (Page, error) {
	f, limit, err := parseFilter(r.URL.Query())
	if err != nil {
		return Page{}, err
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTime)
	defer cancel()
	page := Page{Records: []Record{}, LeftOut: map[string]int{}, Next: r.URL.Query().Get("after")}
	for start := time.Now(); ; {
		found, err := a.engine.List(ctx, idem.Query{Unfinished: f.state == "running" || f.state == "unknown", After: page.Next, Limit: limit})
		if errors.Is(err, storekit.ErrBadCursor) {
			return Page{}, refuse(http.StatusBadRequest, "after is not the next of a page.")
		} else if err != nil {
			return Page{}, err
		}
		if err := a.addRecords(ctx, &page, found.Records, &f); err != nil {
			return Page{}, err
		}
		page.Next = found.Next
		if page.Next == "" || len(page.Records) > 0 || time.Since(start) > searchTime {
			return page, nil
		}
	}
}

// addRecords adds to the page those of the stored records that pass the filter.
func (a *admin) addRecords(ctx context.Context, page *Page, stored []idem.Record, f *filter) error {
	var taken []*idem.Record
	first := len(page.Records)
	for i := range stored {
		switch record := describe(&stored[i]); {
		case f.takes(&record) && a.isForeign(&record):
			page.LeftOut[fmt.Sprintf("they are of the namespace %q", record.Namespace)]++
		case f.takes(&record):
			page.Records, taken = append(page.Records, record), append(taken, &stored[i])
		case record.Unreadable != "" && f.key+f.label+f.search != "":
			page.LeftOut["they cannot be searched without their encryption key"]++
		}
	}
	failures := make([]error, len(taken))
	each(len(taken), func(i int) { failures[i] = a.addSteps(ctx, taken[i], &page.Records[first+i]) })
	return cmp.Or(failures...)
}
