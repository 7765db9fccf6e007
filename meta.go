package idem

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/internal/wire"
)

// A record's Meta is laid out as docs/format.md describes. What a repeat must
// match comes first, so that a replay decodes nothing else.
const (
	metaVersion = 1

	callerAnonymous = 0
	callerTrusted   = 1
	callerBound     = 2 // followed by callerHashSize bytes
	callerHashSize  = 16

	// maxNoteSize cuts the parts of Meta that only help an operator to find the work.
	maxNoteSize = 1024
)

// Label is a value that helps an operator to find the work behind a record,
// such as an order number.
type Label struct{ Name, Value string }

// Info is what a record says about its work. It never holds credentials.
type Info struct {
	ID ID
	// Identity holds the scope as a hash where that was a secret.
	Identity
	// State is Unknown also for a running record whose lease has lapsed or
	// whose run timeout has passed.
	State        State
	Method, Path string
	Labels       []Label
	Attempt      int    // 1 for the first run
	Instance     string // the process that claimed it
	StartedAt    time.Time
	// StoppedBy is the time after which the work counts as no longer running.
	StoppedBy time.Time
	ExpiresAt time.Time
}

// Info decodes the record's Meta and judges its state as of ReadAt.
func (r Record) Info() (Info, error) {
	info, _, err := r.describe()
	return info, err
}

// describe also returns the owner of the first attempt.
func (r Record) describe() (_ Info, origin Owner, _ error) {
	_, _, reader, err := splitMeta(r.Meta)
	if err != nil {
		return Info{}, origin, err
	}
	info := Info{ID: r.ID, State: r.State, StartedAt: r.ClaimedAt, StoppedBy: r.LeaseUntil, ExpiresAt: r.ExpiresAt}
	info.Attempt = int(reader.Uint())
	deadline := r.ClaimedAt.Add(time.Duration(reader.Uint()) * time.Millisecond)
	info.Identity = Identity{reader.Text(), reader.Text(), reader.Text(), reader.Text(), reader.Text()}
	info.Method, info.Path, info.Instance = reader.Text(), reader.Text(), reader.Text()
	for range reader.Count() {
		info.Labels = append(info.Labels, Label{reader.Text(), reader.Text()})
	}
	if origin = r.Owner; len(reader.Rest()) > 0 {
		copy(origin[:], reader.Bytes())
	}
	if !reader.OK() {
		return Info{}, origin, errUnreadable("its description is cut short")
	}
	if r.State == Running {
		if !r.LeaseUntil.After(r.ReadAt) || !deadline.After(r.ReadAt) {
			info.State = Unknown
		}
		if deadline.After(info.StoppedBy) {
			info.StoppedBy = deadline
		}
	}
	return info, origin, nil
}

// Conceal returns what a record holds in place of a secret scope or label, so
// that an operator who knows the secret can still look for it.
func Conceal(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return "sha256:" + hex.EncodeToString(sum[:16])
}

func (e *Engine) appendMeta(dst []byte, req *Request, id ID, attempt int, timeout time.Duration) []byte {
	dst = append(dst, metaVersion)
	dst = append(dst, req.Fingerprint[:]...)
	dst = appendCaller(dst, req, id)
	dst = wire.AppendUint(dst, uint64(attempt))
	// Rounded up, and a millisecond more for the store's rounding down: a record
	// must not time out before its work's context does.
	dst = wire.AppendUint(dst, uint64(timeout.Milliseconds())+2)
	identity := Identity{e.namespace, req.Strategy, req.Op, note(req.Scope), note(req.Key)}
	if req.SecretScope {
		identity.Scope = Conceal(req.Scope)
	}
	dst = identity.appendTo(dst)
	dst = wire.Append(dst, note(req.Method))
	dst = wire.Append(dst, note(req.Path))
	dst = wire.Append(dst, e.instance)
	labels := req.Labels
	if req.visit != nil && req.visit.labels != nil {
		labels = slices.Concat(labels, req.visit.labels)
	}
	dst = wire.AppendUint(dst, uint64(len(labels)))
	for _, label := range labels {
		dst = wire.Append(wire.Append(dst, note(label.Name)), note(label.Value))
	}
	return dst
}

func appendCaller(dst []byte, req *Request, id ID) []byte {
	switch {
	case req.TrustedScope:
		return append(dst, callerTrusted)
	case len(req.Credentials) == 0:
		return append(dst, callerAnonymous)
	}
	// The id salts the hash, so that records do not show who shares a password.
	var buf [512]byte
	sum := sha256.Sum256(append(append(buf[:0], id[:]...), req.Credentials...))
	return append(append(dst, callerBound), sum[:callerHashSize]...)
}

func note(text string) string {
	if len(text) <= maxNoteSize {
		return text
	}
	return shorten(text)
}

func shorten(text string) string { return strings.ToValidUTF8(text[:maxNoteSize], "") + "…" }

func splitMeta(meta []byte) (fingerprint, caller []byte, rest wire.Reader, err error) {
	const callerAt = 1 + sha256.Size
	if len(meta) > 0 && meta[0] != metaVersion {
		return nil, nil, rest, errUnreadable(fmt.Sprintf("it has format %d, and this release reads format %d", meta[0], metaVersion))
	}
	end := callerAt + 1
	if len(meta) >= end && meta[callerAt] == callerBound {
		end += callerHashSize
	}
	if len(meta) < end {
		return nil, nil, rest, errUnreadable("its description is cut short")
	}
	return meta[1:callerAt], meta[callerAt:end], wire.NewReader(meta[end:]), nil
}

// matchMeta refuses a request that is not a repeat of the stored one. The
// caller is checked first, so that a stranger learns nothing about the request.
func matchMeta(stored, mine []byte) error {
	storedFingerprint, storedCaller, _, err := splitMeta(stored)
	if err != nil {
		return err
	}
	fingerprint, caller, _, err := splitMeta(mine)
	switch {
	case err != nil:
		return err
	case !bytes.Equal(storedCaller, caller):
		return errCallerMismatch()
	case !bytes.Equal(storedFingerprint, fingerprint):
		return errKeyReused()
	}
	return nil
}

func errUnreadable(why string) *Error {
	return &Error{
		Code: ErrStoreUnavailable, Retry: true, RetryAfter: time.Second,
		Detail: "The record for this key cannot be read: " + why + ". Nothing was run. Tell the service's operator.",
	}
}
