package idem

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/idem/idem/wire"
)

// A record's Meta is laid out as docs/format.md describes. What a repeat must
// match comes first, so that a replay decodes nothing else.
const (
	metaFormat1 = 1
	metaFormat2 = 2 // the one that this release writes

	callerAnonymous = 0
	callerTrusted   = 1
	callerBound     = 2 // followed by callerHashSize bytes
	callerHashSize  = 16

	variantHashSize = 16

	// maxNoteSize cuts the parts of Meta that only help an operator to find the work.
	maxNoteSize = 1024
)

// meta is a record's Meta, split into its parts. They are slices of the stored bytes.
type meta struct {
	fingerprint []byte
	caller      []byte
	fields      metaFields
	// description holds what [Info] shows. It is decoded only when needed.
	description []byte
}

// appendMeta encodes the Meta of a new claim.
func (e *Engine) appendMeta(dst []byte, req *Request, id ID, attempt int, timeout time.Duration, fields *metaFields) []byte {
	dst = append(dst, metaFormat2)
	dst = append(dst, req.Fingerprint[:]...)
	dst = appendCaller(dst, id, req.TrustedScope, req.Credentials)
	fields.variant = hashVariant(req)
	dst = fields.appendTo(dst)
	dst = wire.AppendUint(dst, uint64(attempt))
	// The timeout is rounded up, with a millisecond more because the store rounds its clock down.
	// A record must not time out before the context of its work does.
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
	if req.observation != nil && req.observation.labels != nil {
		labels = slices.Concat(labels, req.observation.labels)
	}
	dst = wire.AppendUint(dst, uint64(len(labels)))
	for _, label := range labels {
		dst = wire.Append(wire.Append(dst, note(label.Name)), note(label.Value))
	}
	return dst
}

// appendCaller encodes who the record belongs to.
func appendCaller(dst []byte, id ID, trustedScope bool, credentials []byte) []byte {
	switch {
	case trustedScope:
		return append(dst, callerTrusted)
	case len(credentials) == 0:
		return append(dst, callerAnonymous)
	}
	// The id salts the hash, so that records do not show who shares a password.
	var buf [512]byte
	sum := sha256.Sum256(append(append(buf[:0], id[:]...), credentials...))
	return append(append(dst, callerBound), sum[:callerHashSize]...)
}

// hashVariant returns zeros for a request that has no Variant.
func hashVariant(req *Request) (hash [variantHashSize]byte) {
	if len(req.Variant) == 0 {
		return hash
	}
	var buf [256]byte
	sum := sha256.Sum256(append(wire.Append(buf[:0], req.Key), req.Variant...))
	return [variantHashSize]byte(sum[:])
}

// note cuts a text from the request to maxNoteSize.
func note(text string) string {
	if len(text) <= maxNoteSize {
		return text
	}
	return shorten(text)
}

func shorten(text string) string { return strings.ToValidUTF8(text[:maxNoteSize], "") + "…" }

// parse splits the Meta of a record in any format that this release knows.
func (m *meta) parse(stored []byte) error {
	const callerAt = 1 + sha256.Size
	if len(stored) > 0 && stored[0] != metaFormat1 && stored[0] != metaFormat2 {
		return errUnreadable(fmt.Sprintf("it has format %d, and this release reads formats 1 and 2", stored[0]))
	}
	callerEnd := callerAt + 1
	if len(stored) >= callerEnd && stored[callerAt] == callerBound {
		callerEnd += callerHashSize
	}
	if len(stored) < callerEnd {
		return errMetaCutShort()
	}
	m.fingerprint, m.caller = stored[1:callerAt], stored[callerAt:callerEnd]
	if stored[0] == metaFormat1 {
		m.fields, m.description = metaFields{format1Caller: true}, stored[callerEnd:]
		return nil
	}
	reader := wire.NewReader(stored[callerEnd:])
	fields := reader.Bytes()
	if !reader.OK() {
		return errMetaCutShort()
	}
	m.description = reader.Rest()
	return m.fields.decode(fields)
}

// belongsTo reports whether req comes from the caller who made the record with this id.
func (m *meta) belongsTo(req *Request, id ID) bool {
	credentials := req.Credentials
	if m.fields.format1Caller && req.Format1Credentials != nil && !req.TrustedScope {
		credentials = req.Format1Credentials()
	}
	var buf [1 + callerHashSize]byte
	return bytes.Equal(m.caller, appendCaller(buf[:0], id, req.TrustedScope, credentials))
}

// encode returns the Meta in format 2.
func (m *meta) encode() []byte {
	head := slices.Concat([]byte{metaFormat2}, m.fingerprint, m.caller)
	return append(m.fields.appendTo(head), m.description...)
}

func errMetaCutShort() *Error { return errUnreadable("its description is cut short") }

func errUnreadable(why string) *Error {
	return &Error{
		Code: ErrStoreUnavailable, Retry: true, RetryAfter: time.Second,
		Detail: "The record for this key cannot be read: " + why + ". Nothing was run. Tell the service's operator.",
	}
}
