package cryptstore_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/cryptstore"
	"github.com/idem/idem/store/storetest"
)

func keyOf(b byte) string { return base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{b}, 32)) }

func with(store idem.Store, keys ...string) idem.Store {
	if len(keys) == 0 {
		return store
	}
	return testkit.Must(cryptstore.New(store, keys...))
}

func TestSuite(t *testing.T) {
	storetest.Run(t, func(t *testing.T) (a, b idem.Store) {
		store := testkit.MemoryStore(t)
		return with(store, keyOf(1), keyOf(2)), with(store, keyOf(2), keyOf(1))
	})
}

func TestRecordsStayReadableThroughARotationAndAreRefusedWithoutTheirKey(t *testing.T) {
	store, runs := testkit.MemoryStore(t), 0
	charge := func(order string, keys ...string) (string, error) {
		engine := testkit.NewInstance(t, with(store, keys...), idem.Options{Policy: idem.Policy{OnFailure: idem.Rerun}}).Engine
		return idem.Do(t.Context(), engine, idem.Call{Op: "charge", Key: order}, func(context.Context) (string, error) {
			if runs++; order == "secret-doubt" {
				return "", idem.Uncertain(errors.New("lost"))
			}
			return "receipt for " + order, nil
		})
	}
	testkit.Must(charge("clear"))
	testkit.Must(charge("secret-old", keyOf(1)))
	_, _ = charge("secret-doubt", keyOf(1))
	for _, order := range []string{"clear", "secret-old"} {
		if got := testkit.Must(charge(order, keyOf(2), " "+keyOf(1)+"\r\n")); got != "receipt for "+order {
			t.Errorf("got %q", got)
		}
	}
	for _, keys := range [][]string{nil, {keyOf(2)}} {
		for _, order := range []string{"secret-old", "secret-doubt"} {
			if _, err := charge(order, keys...); !errors.Is(err, idem.ErrStoreUnavailable) {
				t.Errorf("%s got %v", order, err)
			}
		}
	}
	for _, listed := range testkit.Must(store.List(t.Context(), idem.Query{Limit: 10})).Records {
		if record := testkit.Must(store.Get(t.Context(), listed.ID)); bytes.Contains(record.Meta, []byte("secret")) || bytes.Contains(record.Result, []byte("secret")) {
			t.Errorf("the store has %q and %q", record.Meta, record.Result)
		}
	}
	if runs != 3 {
		t.Errorf("%d runs", runs)
	}
}

func TestStoredFormOpensOnlyInItsOwnPlace(t *testing.T) {
	store := testkit.MemoryStore(t)
	meta := testkit.Must(hex.DecodeString("e16964656d00014d620f30a74272f481149ee9291ea22c729a0c3fa31b20bd0629ba10405321fc409c2fce253ec034ada021fd"))
	result := testkit.Must(hex.DecodeString("e16964656d00015cea7fd083a4c3239f3fb4c4604fe79f66ece0de616508d2c80466d681fe86cdcdc1dc30b454e2cb215c710b3800"))
	put := func(store idem.Store, id idem.ID, meta, result []byte) {
		testkit.Must(store.Claim(t.Context(), idem.Claim{Lease: idem.Lease{ID: id, Owner: idem.Owner{1}, For: time.Hour}, Meta: meta}))
		testkit.Check(store.Finish(t.Context(), idem.Finish{ID: id, Owner: idem.Owner{1}, State: idem.Done, Result: result, Keep: time.Hour}))
	}
	put(store, idem.ID{1}, meta, result)
	if record, err := with(store, keyOf(1)).Get(t.Context(), idem.ID{1}); err != nil || string(record.Meta) != "meta" || string(record.Result) != "result" {
		t.Errorf("got %+v, %v", record, err)
	}
	for name, stored := range map[string]struct {
		id           idem.ID
		meta, result []byte
	}{
		"moved":   {idem.ID{2}, meta, result},
		"swapped": {idem.ID{1}, result, meta},
		"cut":     {idem.ID{1}, meta, result[:10]},
	} {
		other := testkit.MemoryStore(t)
		put(other, stored.id, stored.meta, stored.result)
		if _, err := with(other, keyOf(1)).Get(t.Context(), stored.id); !errors.Is(err, idem.ErrStoreUnavailable) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

func TestBadKeyIsNamedAndNotShown(t *testing.T) {
	for _, keys := range [][]string{nil, {"hunter2"}, {keyOf(1), "hunter22"}} {
		if _, err := cryptstore.New(nil, keys...); err == nil || strings.Contains(err.Error(), "hunter") || !strings.Contains(err.Error(), "openssl") {
			t.Errorf("got %v", err)
		}
	}
}
