package idemhttp

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/fingerprint"
)

// notStored is the cause of a result-not-stored refusal.
type notStored struct {
	status   int
	location string
}

func (n notStored) Error() string { return fmt.Sprintf("the first response had status %d", n.status) }

// keepResult keeps the result for Replay to write. A large result counts against a budget,
// since a slow client can keep it in use for long.
func (x *exchange) keepResult(receipt idem.Receipt, result []byte) (err error) {
	var stored storedResponse
	if len(result) <= smallBuffer || !stored.decode(result) || stored.notStored {
		x.result = result
		return nil
	}
	x.large, err = x.guard.openReplay(receipt, stored, result)
	return err
}

// Replay implements [adapter.Exchange].
func (x *exchange) Replay(w http.ResponseWriter) error {
	var stored storedResponse
	var body fingerprint.Body
	readable := true
	if x.large != nil {
		stored, body = x.large.stored, x.large.body()
	} else {
		readable = stored.decode(x.result)
		body.Bytes = stored.body
	}
	switch {
	case !readable:
		return idem.RetryLater(idem.ErrStoreUnavailable, "The stored response has a format that this release cannot read. Nothing was run.", nil)
	case stored.notStored && x.guard.options.Strategy == StrategyWebhook: // a 410 would make some senders give the endpoint up
	case stored.notStored && stored.status == 0:
		return &idem.Error{Code: idem.ErrResultNotStored, Detail: "This request ended in an error, whose response was not kept. Do not send it again: look up what became of it."}
	case stored.notStored:
		return &idem.Error{Code: idem.ErrResultNotStored, Err: notStored{stored.status, stored.location}, Detail: fmt.Sprintf(
			"This request was completed with status %d, but its response was too large to keep. Do not send it again: look the result up.", stored.status)}
	}
	if stored.status == http.StatusCreated && x.guard.options.Strategy == StrategyResource {
		stored.status = http.StatusOK
	}
	x.withholdCookies(&stored)
	x.logRequest("replayed", stored.status)
	header := w.Header()
	values := append(make([]string, 0, min(2+len(stored.headers)/32, 16)), "true")
	var plain io.ReadCloser
	if applyFields(header, stored.headers, values[1:]) && body.Len() > 0 {
		plain = x.plainBody(header, body)
	}
	header[ReplayedHeader] = values[:1:1]
	if stored.status >= http.StatusBadRequest {
		header[ShouldRetryHeader] = []string{"false"}
	}
	var trailers http.Header
	if len(stored.trailers) > 0 {
		trailers = http.Header{}
		applyFields(trailers, stored.trailers, nil)
		header["Trailer"] = slices.Sorted(maps.Keys(trailers))
	}

	w.WriteHeader(stored.status)
	if err := x.writeBody(w, body, plain); err != nil {
		return err
	}
	if trailers != nil {
		maps.Copy(header, trailers)
	}
	return nil
}

// writeBody writes the stored body, or plain in its place unless that is nil.
func (x *exchange) writeBody(w http.ResponseWriter, body fingerprint.Body, plain io.ReadCloser) error {
	if x.large == nil && plain == nil {
		if len(body.Bytes) > 0 {
			_, _ = w.Write(body.Bytes) // the client has gone, and it can ask again
		}
		return nil
	}
	source, size := plain, int64(-1)
	if plain == nil {
		source, size = io.NopCloser(body.Reader()), body.Len()
	}
	to := &chunkWriter{w: w}
	if x.large != nil {
		if taker, takes := w.(adapter.BodyTaker); takes {
			x.handOver(taker, source, size)
			return nil
		}
		to.budget = x.large.budget()
	}
	defer source.Close()
	return to.copyFrom(source)
}

// plainBody returns the decompressed body, and adjusts the headers, if the body was compressed for the
// first client in a way that this client does not accept. Otherwise it returns nil.
func (x *exchange) plainBody(header http.Header, body fingerprint.Body) io.ReadCloser {
	applied, accepted := codings(header[contentEncoding]), x.req.Header("Accept-Encoding")
	if !slices.ContainsFunc(applied, func(coding string) bool { return !accepts(accepted, coding) }) {
		return nil
	}
	plain, err := decompress(body.Reader(), applied)
	if err != nil {
		return nil // the body is then sent as it is, with its Content-Encoding
	}
	for _, name := range []string{contentEncoding, "Content-Length", "Content-Md5", "Content-Digest", "Repr-Digest", "Digest"} {
		delete(header, name)
	}
	if tag := header.Get("Etag"); strings.HasPrefix(tag, `"`) {
		header.Set("Etag", "W/"+tag)
	}
	return plain
}
