package idemhttp

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/idem/idem/internal/httpsyntax"
)

// Response is a handler's answer.
type Response struct {
	Status int
	Header http.Header
	// Body is uncompressed when Options.Outcome gets it. There it is nil if the body is too large to keep.
	Body []byte
}

// EncodeResponse returns the stored form of a response, as [idem.Engine.Resolve] takes it for a record of this package.
func EncodeResponse(response Response) ([]byte, error) {
	return (&Guard{options: Options{MaxResponseBytes: maxResponseLimit, StoreCookies: true}}).encodeGiven(response)
}

// encodeGiven checks and encodes a response that an operator or a recover hook has given. No HTTP server has checked such a response.
func (g *Guard) encodeGiven(response Response) ([]byte, error) {
	if response.Status < 200 || response.Status > 599 {
		return nil, fmt.Errorf("the response has status %d, and not one from 200 to 599", response.Status)
	} else if !httpsyntax.BodyAllowed(response.Status) {
		response.Body = nil
	}
	header := http.Header{}
	for name, values := range response.Header {
		if !httpsyntax.IsToken(name) || strings.ContainsAny(strings.Join(values, ""), "\r\n\x00") {
			return nil, fmt.Errorf("the response's header %.40q is malformed", name)
		}
		name = http.CanonicalHeaderKey(name)
		header[name] = append(header[name], values...)
	}
	if int64(len(response.Body)) > g.options.MaxResponseBytes {
		return encodeNotStored(response.Status, header), nil
	}
	header.Del("Content-Length") // it may not be this body's
	return append(g.appendHead(nil, response.Status, snapshot(nil, header), nil), response.Body...), nil
}

// DecodeResponse returns the response in a record's result. It reports false for the result of anything but an HTTP request.
func DecodeResponse(result []byte) (Response, bool) {
	var stored storedResponse
	if !stored.decode(result) {
		return Response{}, false
	}
	response := Response{Status: stored.status, Header: http.Header{}, Body: stored.body}
	applyFields(response.Header, stored.headers, nil)
	if stored.location != "" {
		response.Header.Set("Location", stored.location)
	}
	return response, true
}
