package idem_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

func TestResolveThatIsCutShortKeepsTheFinishedSteps(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		var p payout
		w.do(w.a, p.with(fails(errDeclined)))
		w.a.Link.BreakTimes("Claim", testkit.LoseReply, 1)
		if err := w.a.Resolve(w.Context(), w.record(), []byte("result"), day); err == nil {
			w.Fatal("the record was resolved")
		}
		time.Sleep(2 * time.Minute)
		w.wantSteps("reserve")
		w.wantValue(w.do(w.b, p.with(returns("wired "))), "wired 1")
		w.wantOnePayout(&p)
	})
}

func TestRetryableWorkKeepsTheChildKeyOfAStepThatFailed(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		var p payout
		w.do(w.a, func(ctx context.Context) (string, error) {
			_, err := p.with(fails(errors.New("the bank did not answer")))(ctx)
			return "", idem.Retryable(err) // the reservation has been returned
		})
		if record := w.record(); record.State != idem.Absent {
			w.Fatalf("the record is %v", record.State)
		}
		w.wantValue(w.do(w.b, p.with(returns("wired "))), "wired 2")
		if len(slices.Compact(p.wireKeys)) != 1 {
			w.Fatalf("the bank got the keys %v", p.wireKeys)
		}
	})
}

// executeAs runs work for the record of theCall, as a caller with these credentials.
func (w *world) executeAs(on testkit.Instance, credentials string, work work) error {
	request := idem.Request{Strategy: "call", Op: "charge", Key: "k", Credentials: []byte(credentials)}
	_, err := on.Execute(context.Background(), &request, func(run *idem.Run) idem.Report {
		if _, err := work(run.Context()); err != nil {
			return idem.Report{Outcome: idem.WorkFailed, Err: err}
		}
		return idem.Report{Outcome: idem.WorkSucceeded}
	})
	return err
}

func TestRefreshedTokenCannotRepeatAStepThatWasNeverListed(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		var p payout
		go func() { _ = w.executeAs(w.a, "old token", p.with(w.killedAfter(0))) }()
		time.Sleep(2 * time.Minute)
		w.wantSteps("")
		testkit.Check(w.b.Release(w.Context(), w.record()))
		if err := w.executeAs(w.b, "new token", p.with(returns("wired "))); !errors.Is(err, idem.ErrCallerMismatch) {
			w.Errorf("the refreshed token got %v", err)
		}
		testkit.Check(w.executeAs(w.b, "old token", p.with(returns("wired "))))
		w.wantOnePayout(&p)
	})
}

func TestRefreshedTokenRunsReleasedWorkThatHasNoSteps(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		_ = w.executeAs(w.a, "old token", lostReply)
		testkit.Check(w.b.Release(w.Context(), w.record()))
		if err := w.executeAs(w.b, "new token", returns("r")); err != nil {
			w.Fatal(err)
		}
	})
}

// Format 1 has no step log, so any record of that format may have finished steps.
func TestRefreshedTokenCannotRepeatTheStepsOfARecordOfFormat1(t *testing.T) {
	inWorld(t, idem.Options{}, func(w *world) {
		fingerprintAndCaller := make([]byte, 32+1)
		description := []byte("\x01\x01\x00\x04call\x06charge\x00\x01k\x00\x00\x00\x00")
		lease := idem.Lease{ID: w.record().ID, Owner: idem.Owner{1}, For: time.Second, Keep: day}
		testkit.Must(w.store.Claim(w.Context(), idem.Claim{Lease: lease, Meta: slices.Concat([]byte{1}, fingerprintAndCaller, description)}))
		time.Sleep(time.Minute)
		testkit.Check(w.b.Release(w.Context(), w.record()))
		if err := w.executeAs(w.b, "new token", returns("r")); !errors.Is(err, idem.ErrCallerMismatch) {
			w.Errorf("the refreshed token got %v", err)
		}
		testkit.Check(w.executeAs(w.b, "", returns("r")))
	})
}
