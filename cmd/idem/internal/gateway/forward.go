package gateway

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"slices"

	"github.com/idem/idem/cmd/idem/internal/upstream"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpsyntax"
)

// forwardOnce sends a protected request to the upstream, at most once. It does not use ReverseProxy: the guard has
// already read the request's body and will buffer the response, so ReverseProxy's copying and streaming would only cost time.
func (p *proxy) forwardOnce(w http.ResponseWriter, r *http.Request) {
	out, target := *r, *r.URL
	out.URL, out.Close = &target, false
	wantsTrailers := httpsyntax.HasToken(r.Header["Te"], "trailers")
	p.guarded.dropHopByHop(out.Header)
	if wantsTrailers {
		out.Header["Te"] = []string{"trailers"}
	}
	if len(out.Trailer) > 0 {
		out.TransferEncoding = []string{"chunked"}
	}
	if _, given := out.Header["User-Agent"]; !given {
		out.Header["User-Agent"] = nil // otherwise net/http would add its own
	}
	delete(out.Header, "Expect") // the guard has already read the body
	p.rewriter.rewrite(&out, r)

	response, err := p.once.RoundTrip(&out)
	if errors.Is(err, upstream.ErrNotSent) {
		p.logFailure(r, err)
		w.Header().Set(idemhttp.ReleaseHeader, "true")
		p.refuse(w, r, errNotSent(err))
		return
	}
	if err == nil {
		defer response.Body.Close()
		err = p.relay(w, response)
	}
	if err != nil {
		p.logFailure(r, err)
		panic(http.ErrAbortHandler) // the guard catches this, leaves the record unknown, and answers the client
	}
}

// relay copies the upstream's response to w.
func (p *proxy) relay(w http.ResponseWriter, response *http.Response) error {
	header := w.Header()
	httpsyntax.DropHopByHop(response.Header)
	maps.Copy(header, response.Header)
	if len(response.Trailer) > 0 {
		header["Trailer"] = slices.Sorted(maps.Keys(response.Trailer))
	}
	disableTypeSniffing(header)
	w.WriteHeader(response.StatusCode)

	flush := func() {}
	if flusher, ok := w.(http.Flusher); ok && httpsyntax.IsEventStream(response.Header.Get("Content-Type")) {
		flush = flusher.Flush
	}
	buffer := p.buffers.Get()
	defer p.buffers.Put(buffer)
	for {
		flush()
		n, err := response.Body.Read(buffer)
		if _, err := w.Write(buffer[:n]); err != nil {
			return err
		}
		if err == io.EOF {
			break
		} else if err != nil {
			return err
		}
	}
	for name, values := range response.Trailer {
		header[http.TrailerPrefix+name] = values
	}
	return nil
}

// disableTypeSniffing stops the server from guessing a Content-Type that the upstream did not give.
func disableTypeSniffing(header http.Header) {
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil
	}
}
