package httpcore

import (
	"fmt"
	"net/http"
	"strings"
)

// EncodeResponse returns the stored form of a response that an operator gives.
func EncodeResponse(response Response) ([]byte, error) {
	return (&Core{options: Options{MaxResponseBytes: maxResponseLimit, StoreCookies: true}}).encodeGiven(response)
}

// encodeGiven is for a response that no handler has written, and so no server has checked.
func (c *Core) encodeGiven(response Response) ([]byte, error) {
	if response.Status < 200 || response.Status > 599 {
		return nil, fmt.Errorf("the response has status %d, and not one from 200 to 599", response.Status)
	} else if !BodyAllowed(response.Status) {
		response.Body = nil
	}
	header := http.Header{}
	for name, values := range response.Header {
		if !isToken(name) || strings.ContainsAny(strings.Join(values, ""), "\r\n\x00") {
			return nil, fmt.Errorf("the response's header %.40q is malformed", name)
		}
		name = http.CanonicalHeaderKey(name)
		header[name] = append(header[name], values...)
	}
	if int64(len(response.Body)) > c.options.MaxResponseBytes {
		return encodeNotStored(response.Status, header), nil
	}
	header.Del("Content-Length") // it may not be this body's
	return append(c.appendHead(nil, response.Status, Snapshot(nil, header), nil), response.Body...), nil
}

// DecodeResponse reports false for the result of anything but an HTTP request.
func DecodeResponse(result []byte) (Response, bool) {
	var stored storedResponse
	if !stored.decode(result) {
		return Response{}, false
	}
	response := Response{Status: stored.status, Header: http.Header{}, Body: stored.body}
	if applyFields(response.Header, stored.headers, nil); stored.location != "" {
		response.Header.Set("Location", stored.location)
	}
	return response, true
}
