package idemhttp

import (
	"encoding/binary"
	"net/http"
	"slices"
	"strings"
	"unsafe"

	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/wire"
)

// A stored response is laid out as docs/format.md describes. The body comes
// before the trailers, so that a handler's writes go straight into the result.
const (
	resultResponse  = 16
	resultNotStored = 17
	// resultWithCookies is a response that ends in the mark of the browser that its cookies are for.
	resultWithCookies = 18

	// The head has the kind, the status, and the sizes of the headers and the trailers.
	headerSizeAt  = 3
	trailerSizeAt = 7
	headSize      = 11
)

// appendHead appends the head and the headers of a stored response. It stores only what the handler changed in the
// headers that outer middleware had set, so that a replay can make the same changes to the headers of a later request.
func (g *Guard) appendHead(dst []byte, status int, fields, outer []adapter.Field) []byte {
	dst = binary.BigEndian.AppendUint16(append(dst, resultResponse), uint16(status))
	dst = append(dst, make([]byte, headSize-headerSizeAt)...)
	connection, _ := valuesOf(fields, "Connection")
	for _, field := range fields {
		before, _ := valuesOf(outer, field.Name)
		switch {
		case !g.stores(field.Name, connection):
		case len(before) == 0 || len(field.Values) < len(before) || !slices.Equal(field.Values[:len(before)], before):
			dst = appendField(dst, field.Name, field.Values, false)
		case len(field.Values) > len(before):
			dst = appendField(dst, field.Name, field.Values[len(before):], true)
		}
	}
	for _, field := range outer {
		if _, kept := valuesOf(fields, field.Name); !kept && g.stores(field.Name, nil) {
			dst = appendField(dst, field.Name, nil, false)
		}
	}
	binary.BigEndian.PutUint32(dst[headerSizeAt:], uint32(len(dst)-headSize))
	return dst
}

func (g *Guard) stores(name string, connection []string) bool {
	if isSetCookie(name) {
		return g.options.StoreCookies
	}
	return !httpsyntax.IsHopByHop(name, connection) && !httpsyntax.IsNamed(name, "Date") && !httpsyntax.IsNamed(name, ReleaseHeader) && !strings.HasPrefix(name, http.TrailerPrefix)
}

func appendField(dst []byte, name string, values []string, adds bool) []byte {
	count := uint64(len(values)) << 1
	if adds {
		count |= 1
	}
	dst = wire.AppendUint(wire.Append(dst, name), count)
	for _, value := range values {
		dst = wire.Append(dst, value)
	}
	return dst
}

func (g *Guard) appendTrailers(result []byte, trailers []adapter.Field) []byte {
	start := len(result)
	for _, field := range trailers {
		if g.stores(field.Name, nil) {
			result = appendField(result, field.Name, field.Values, false)
		}
	}
	binary.BigEndian.PutUint32(result[trailerSizeAt:], uint32(len(result)-start))
	return result
}

func encodeNotStored(status int, header http.Header) []byte {
	return append(binary.BigEndian.AppendUint16([]byte{resultNotStored}, uint16(status)), header.Get("Location")...)
}

// storedResponse is a decoded result. Its slices point into the result.
type storedResponse struct {
	status                  int
	headers, body, trailers []byte
	cookieMark              []byte // or nil
	notStored               bool
	location                string // if notStored
}

func (r *storedResponse) decode(result []byte) bool {
	if len(result) < headerSizeAt {
		return false
	}
	r.status = int(binary.BigEndian.Uint16(result[1:]))
	if result[0] == resultNotStored {
		r.notStored, r.location = true, string(result[headerSizeAt:])
		return true
	}
	if end := len(result) - cookieMarkSize; result[0] == resultWithCookies && end > 0 {
		result, r.cookieMark = result[:end], result[end:]
	} else if result[0] != resultResponse {
		return false
	}
	if len(result) < headSize || r.status < 200 || r.status > 999 {
		return false
	}
	bodyAt := headSize + int64(binary.BigEndian.Uint32(result[headerSizeAt:]))
	trailersAt := int64(len(result)) - int64(binary.BigEndian.Uint32(result[trailerSizeAt:]))
	if bodyAt > trailersAt {
		return false
	}
	r.headers, r.body, r.trailers = result[headSize:bodyAt], result[bodyAt:trailersAt], result[trailersAt:]
	return true
}

// applyFields decodes the fields in block into header, and reports whether they have a Content-Encoding.
// To save allocations, the strings point into block, which a store never changes, and the lists of values are cut from scratch.
func applyFields(header http.Header, block []byte, scratch []string) (encoded bool) {
	text, reader := unsafe.String(unsafe.SliceData(block), len(block)), wire.NewReader(block)
	next := func() string {
		size := len(reader.Bytes())
		end := len(text) - len(reader.Rest())
		return text[end-size : end]
	}
	for len(reader.Rest()) > 0 {
		name, count, start := next(), reader.Uint(), len(scratch)
		for i := uint64(0); i < count>>1 && reader.OK(); i++ {
			scratch = append(scratch, next())
		}
		if values := slices.Clip(scratch[start:]); count&1 == 0 {
			header[name] = values
		} else {
			header[name] = append(slices.Clip(header[name]), values...)
		}
		encoded = encoded || name == contentEncoding
	}
	return encoded
}
