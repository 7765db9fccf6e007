package idem_test

import (
	"crypto/sha256"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
)

// If this fails, every stored operation would run again after an upgrade.
func TestIdentityIsPinned(t *testing.T) {
	identity := idem.Identity{Namespace: "shop", Strategy: "key", Scope: "acct_1", Key: "k-1"}
	const pinned = "89263fdc4987d485544a2ae4d32be52059c7313af056167715cfc4a26f740796"
	if id := identity.ID(); id != sha256.Sum256([]byte("\x04shop\x03key\x00\x06acct_1\x03k-1")) || id.String() != pinned {
		t.Fatalf("the id is %s", id)
	}
}

func TestRecordTellsAnOperatorAboutTheWorkButHoldsNoSecret(t *testing.T) {
	inWorld(t, idem.Options{Namespace: "shop", Instance: "web-1"}, func(w *world) {
		request := &idem.Request{
			Strategy: "key", Scope: "session-secret", SecretScope: true, Key: "k", Credentials: []byte("Bearer token-secret"),
			Method: "POST", Path: "/payments", Labels: []idem.Label{{Name: "order", Value: "7"}},
		}
		run, _, err := w.a.Begin(w.Context(), request)
		testkit.Check(err)
		defer run.Release()
		record := testkit.Must(w.store.Get(w.Context(), run.Receipt().ID))
		got := testkit.Must(record.Info())
		want := idem.Info{
			ID: record.ID, State: idem.Running, Method: "POST", Path: "/payments", Labels: request.Labels, Attempt: 1, Instance: "web-1",
			Identity:  idem.Identity{Namespace: "shop", Strategy: "key", Scope: idem.Conceal("session-secret"), Key: "k"},
			StartedAt: got.StartedAt, StoppedBy: got.StoppedBy, ExpiresAt: got.ExpiresAt,
		}
		if !reflect.DeepEqual(got, want) || !got.StartedAt.Equal(time.Now()) || strings.Contains(string(record.Meta), "secret") {
			w.Fatalf("got %+v from %q", got, record.Meta)
		}
		for size := range record.Meta {
			if _, err := (idem.Record{Meta: record.Meta[:size]}).Info(); err == nil {
				w.Fatalf("the first %d bytes were read as a whole", size)
			}
		}
	})
}

func TestRecordOfANewerFormatIsRefusedAndNotRun(t *testing.T) {
	inWorld(t, rerun, func(w *world) {
		id := idem.Identity{Strategy: "call", Op: "charge", Key: "k"}.ID()
		lease := idem.Lease{ID: id, Owner: idem.Owner{1}, For: time.Millisecond, Keep: day}
		testkit.Must(w.store.Claim(w.Context(), idem.Claim{Lease: lease, Meta: []byte(strings.Repeat("\x03", 99))}))
		time.Sleep(time.Hour)
		if got := w.do(w.a, returns("r")); !errors.Is(got.err, idem.ErrStoreUnavailable) || !strings.Contains(got.err.Error(), "format 3") {
			w.Fatalf("got %v", got.err)
		}
		w.wantRuns(0)
	})
}
