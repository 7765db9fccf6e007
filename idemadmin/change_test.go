package idemadmin_test

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/testkit"
)

func TestReleaseWaitsForTheWorkUnlessForced(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.leave(lost, "a", "b")
		d.change("release", refs(d.ref("a")), 409, `"forcible":true`)
		d.change("release", idemadmin.Change{Records: []idemadmin.Ref{d.ref("a")}, Force: true, Reason: "no\ncharge"}, 200, `"key":"a"`)
		d.wantRetry("a", "ran")
		time.Sleep(2 * time.Minute)
		d.change("release", idemadmin.Change{Records: []idemadmin.Ref{d.ref("b")}, DryRun: true}, 200, `"key":"b"`)
		d.wantRetry("b", "outcome-unknown")
		d.change("release", refs(d.ref("b"), d.ref("b")), 200, `"key":"b"`)
		d.wantRetry("b", "ran")
		if strings.Count(d.Logs.String(), "audit") != 2 || !d.Logs.Has(`key=a was=unknown force=true reason="no\ncharge"`) {
			d.Errorf("the log is %s", d.Logs)
		}
	})
}

func TestOneBadRecordChangesNone(t *testing.T) {
	atDesk(t, func(d *desk) {
		d.leave(lost, "good", "changed")
		d.leave(ran, "done")
		time.Sleep(2 * time.Minute)
		good, changed := d.ref("good"), d.ref("changed")
		d.change("release", refs(changed), 200, "")
		d.leave(lost, "changed")
		time.Sleep(2 * time.Minute)
		for text, bad := range map[string]struct {
			ref    idemadmin.Ref
			status int
		}{
			"has changed meanwhile": {changed, 409},
			"never changes":         {d.ref("done"), 409},
			"There is no record":    {idemadmin.Ref{ID: strings.Repeat("0", 64)}, 404},
			"not a record's id":     {idemadmin.Ref{ID: "good"}, 400},
		} {
			d.change("release", refs(good, bad.ref), bad.status, text)
			d.change("resolve", resolving("1", good, bad.ref), bad.status, text)
		}
		d.change("resolve", refs(good), 400, "no result")
		d.change("resolve", resolving("not JSON", good), 400, "value in JSON")
		d.change("release", resolving("1", good), 400, "takes no result")
		d.change("release", refs(), 400, "from 1 to")
		misspelt := `{"records":[{"id":"` + good.ID + `"}],"dryrun":true}`
		answerOf(d.api, localRequest(d.Context(), "POST", "/api/records/release", misspelt)).WantFresh(d, 400).WantText(d, "dryrun")
		d.wantRetry("good", "outcome-unknown")
		d.wantRetry("changed", "outcome-unknown")
	})
}

func TestResolvedAnswerIsTheOnlyOne(t *testing.T) {
	for name, cutOff := range map[string]bool{"its lease has lapsed": true, "it is past its timeout": false} {
		t.Run(name, func(t *testing.T) {
			atDesk(t, func(d *desk) {
				owner, finish, late := testkit.NewInstance(d, d.store, idem.Options{Namespace: "shop"}), make(chan struct{}), make(chan error)
				go func() {
					_, err := charge(d.Context(), owner.Engine, "k", func() (string, error) { <-finish; return "late", nil })
					late <- err
				}()
				synctest.Wait()
				d.change("resolve", resolving(`"given"`, d.ref("k")), 409, "is running")
				if cutOff {
					owner.Link.Break("", testkit.Drop)
				}
				time.Sleep(61 * time.Second)
				d.Link.BreakTimes("Claim", testkit.Drop, 1)
				d.change("resolve", resolving(`"given"`, d.ref("k")), 200, `"error":"The store has failed`)
				d.change("resolve", resolving(`"given"`, d.ref("k")), 200, "")
				owner.Link.Heal()
				close(finish)
				if err := <-late; !errors.Is(err, idem.ErrOutcomeUnknown) {
					d.Errorf("the late owner's caller got %v", err)
				}
				time.Sleep(48 * time.Hour)
				d.wantRetry("k", "given")
			})
		})
	}
}

func TestChangeThatLosesARaceIsReported(t *testing.T) {
	for action, want := range map[string]string{"resolve": "first", "release": "ran"} {
		for _, age := range []time.Duration{0, 2 * time.Minute} {
			atDesk(t, func(d *desk) {
				d.leave(lost, "k")
				time.Sleep(age)
				ref, rival := d.ref("k"), *d
				rival.api = testkit.Must(idemadmin.New(testkit.NewInstance(d, d.store, idem.Options{Namespace: "shop"}).Engine, idemadmin.Options{}))
				first := map[string]idemadmin.Change{"resolve": resolving(`"first"`, ref), "release": {Records: []idemadmin.Ref{ref}, Force: true}}[action]
				d.Link.Inject(func(method string) testkit.Fault {
					if method == "Finish" {
						rival.change(action, first, 200, "")
					}
					return testkit.None
				})
				d.change("resolve", resolving(`"second"`, ref), 200, `"error":"The record `+ref.ID+" has changed meanwhile")
				d.Link.Heal()
				d.wantRetry("k", want)
			})
		}
	}
}

func TestStatusThatWouldFreeTheKeyIsNoResult(t *testing.T) {
	atDesk(t, func(d *desk) {
		for strategy, refused := range map[string]int{"webhook": 500, "token": 422, "resource": 400, "digest": 404, "key": 99} {
			run, _, err := d.Begin(d.Context(), &idem.Request{Strategy: strategy, Key: strategy})
			testkit.Check(err)
			_ = run.Crash(nil)
			change := resolving("", d.ref(strategy))
			change.Result.Status = refused
			d.change("resolve", change, 400, "status")
			change.Result.Status = 204
			d.change("resolve", change, 200, "")
		}
	})
}
