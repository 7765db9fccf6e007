//go:build unix

package chaos_test

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/testkit"
)

// operator releases unknown records through the admin API, which has the same faults as the rest of the service.
// It never forces a release. It need not ask what has happened, because all of the work is in steps.
type operator struct {
	crowd  *crowd
	random *rand.Rand
}

// startOperator has an operator go through the unknown records again and again, until stop is called.
func startOperator(c *crowd) (stop func()) {
	ctx, cancel := context.WithCancel(c.Context())
	o := operator{c, newRandom(c.Name(), "operator")}
	var working sync.WaitGroup
	working.Go(func() {
		for ctx.Err() == nil {
			o.goThroughTheList(ctx)
			time.Sleep(100 * time.Millisecond)
		}
	})
	return func() {
		cancel()
		working.Wait()
	}
}

// goThroughTheList stops at the first page that it cannot get. The next round starts over, perhaps on another instance.
func (o operator) goThroughTheList(ctx context.Context) {
	instance := pick(o.random, o.crowd.processes...)
	for after := ""; ; {
		var page idemadmin.Page
		listed := o.call(ctx, instance, http.MethodGet, "/api/records?state=unknown&after="+url.QueryEscape(after), "", &page)
		if !listed {
			return
		}
		var releases sync.WaitGroup
		for _, record := range page.Records {
			if o.chooses(&record) {
				releases.Go(func() { o.release(ctx, instance, &record) })
			}
		}
		releases.Wait()
		if page.Next == "" {
			return
		}
		after = page.Next
	}
}

// chooses takes every record that nothing else can settle. Of the others, which include the records
// of steps, it takes a few, so that releases also race with hooks and reruns.
func (o operator) chooses(record *idemadmin.Record) bool {
	return record.Path == "/hold" || o.random.IntN(10) == 0
}

func (o operator) release(ctx context.Context, instance *process, record *idemadmin.Record) {
	change := testkit.Must(json.Marshal(idemadmin.Change{Records: []idemadmin.Ref{{ID: record.ID, Version: record.Version}}}))
	var report idemadmin.Report
	answered := o.call(ctx, instance, http.MethodPost, "/api/records/release", string(change), &report)
	if answered && report.Results[0].Error == "" {
		o.crowd.outcomes.add(released, 1)
	}
}

// call decodes the API's answer into result, and reports whether the request succeeded.
func (o operator) call(ctx context.Context, instance *process, method, path, body string, result any) bool {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	answer := testkit.Send(o.crowd.client, testkit.NewRequest(ctx, method, "http://"+instance.front.Address+path, body))
	if answer.Err != nil || answer.Status != http.StatusOK {
		return false
	}
	testkit.Check(json.Unmarshal([]byte(answer.Body), result))
	return true
}
