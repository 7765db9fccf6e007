package idem

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

func FuzzIdentitiesHaveOneIDEach(f *testing.F) {
	f.Add("a|b|c|d|e", "a|b|c||de")
	f.Add("||||\x01k", "|||\x01|k")
	f.Fuzz(func(t *testing.T, a, b string) {
		identity := func(text string) Identity {
			parts := append(strings.SplitN(text, "|", 5), "", "", "", "")
			return Identity{parts[0], parts[1], parts[2], parts[3], parts[4]}
		}
		if first, second := identity(a), identity(b); (first.ID() == second.ID()) != (first == second) {
			t.Fatalf("%q has the id %v, and %q has %v", first, first.ID(), second, second.ID())
		}
	})
}

func FuzzMetaRoundTrip(f *testing.F) {
	f.Add("shop", "k1", "/订单", []byte("Bearer a"), []byte("Bearer b"), uint16(300), uint(40))
	f.Add("", strings.Repeat("名", 400), "\xff", []byte{}, []byte{}, uint16(1), uint(0))
	f.Fuzz(func(t *testing.T, scope, key, path string, credentials, other []byte, attempt uint16, cut uint) {
		engine := &Engine{namespace: "n", instance: "i"}
		req := Request{Strategy: "key", Op: "op", Scope: scope, Key: key, Method: "POST", Path: path, Credentials: credentials, Labels: []Label{{path, key}}}
		meta := engine.appendMeta(nil, &req, ID{1}, int(attempt), time.Minute, &metaFields{origin: Owner{byte(cut)}})
		info, err := Record{Meta: meta}.Info()
		if err != nil || info.Identity != (Identity{"n", "key", "op", note(scope), note(key)}) || info.Method != "POST" || info.Path != note(path) ||
			info.Instance != "i" || info.Attempt != int(attempt) || !slices.Equal(info.Labels, []Label{{note(path), note(key)}}) {
			t.Fatalf("got %+v and %v", info, err)
		}
		if _, err := (Record{Meta: meta[:cut%uint(len(meta))]}).Info(); !errors.Is(err, ErrStoreUnavailable) {
			t.Fatalf("a part of it gives %v", err)
		}
		req.Credentials = other
		if err := matchMeta(meta, &req, ID{1}); bytes.Equal(credentials, other) != (err == nil) || err != nil && !errors.Is(err, ErrCallerMismatch) {
			t.Fatalf("the other caller gets %v", err)
		}
	})
}

func FuzzDamagedMeta(f *testing.F) {
	req := &Request{Key: "k", Fingerprint: [32]byte{1}, Credentials: []byte("a"), Labels: []Label{{"a", "b"}}}
	mine := new(Engine).appendMeta(nil, req, ID{}, 1, time.Minute, &metaFields{})
	f.Add(mine)
	f.Fuzz(func(t *testing.T, stored []byte) {
		const matched = 1 + 32 + 1 + callerHashSize
		readable := new(meta).parse(stored) == nil
		if err := matchMeta(stored, req, ID{}); (err == nil) != (readable && bytes.HasPrefix(stored[1:], mine[1:matched])) {
			t.Fatalf("a repeat gets %v", err)
		}
		if info, err := (Record{Meta: stored}).Info(); err != nil && !errors.Is(err, ErrStoreUnavailable) || len(info.Labels) > len(stored)/2 {
			t.Fatalf("got %+v and %v", info, err)
		}
	})
}

func matchMeta(stored []byte, req *Request, id ID) error {
	var m meta
	if err := m.parse(stored); err != nil {
		return err
	}
	return m.match(req, id)
}
