package upstream

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// appendRequest encodes a request whose body is small. It writes the usual one
// itself, at a third of the cost, and leaves any that needs care to net/http.
func appendRequest(dst []byte, r *http.Request) ([]byte, error) {
	if text, usual := appendUsualHead(dst, r); usual {
		start, size := len(text), int(r.ContentLength)
		text = slices.Grow(text, size)[:start+size]
		_, err := io.ReadFull(r.Body, text[start:])
		return text, err
	}
	buffer := bytes.NewBuffer(dst)
	err := r.Write(buffer)
	return buffer.Bytes(), err
}

func appendUsualHead(dst []byte, r *http.Request) (_ []byte, usual bool) {
	host, target := cmp.Or(r.Host, r.URL.Host), r.URL.RequestURI()
	if r.ContentLength == 0 || r.Body == nil || len(r.TransferEncoding) > 0 || r.Close ||
		!visible(r.Method) || !visible(target) || !visible(host) || strings.Contains(host, "%") {
		return dst, false
	}
	dst = append(append(append(dst, r.Method...), ' '), target...)
	dst = append(append(dst, " HTTP/1.1\r\nHost: "...), host...)
	dst = strconv.AppendInt(append(dst, "\r\nContent-Length: "...), r.ContentLength, 10)
	for name, values := range r.Header {
		switch name {
		case "Host", "Content-Length", "Transfer-Encoding", "Trailer":
			continue
		}
		for _, value := range values {
			if !visible(name) || strings.Contains(name, ":") || strings.IndexByte(value, '\r') >= 0 || strings.IndexByte(value, '\n') >= 0 {
				return dst, false
			}
			dst = append(append(append(append(dst, "\r\n"...), name...), ": "...), value...)
		}
	}
	return append(dst, "\r\n\r\n"...), true
}

// visible reports whether text is printable ASCII with no space, and not empty.
func visible(text string) bool {
	for i := range len(text) {
		if text[i] <= ' ' || text[i] > '~' {
			return false
		}
	}
	return text != ""
}
