package idemhttp

import (
	"net/http"
	"slices"
	"strings"

	"github.com/idem/idem/idemhttp/adapter"
	"github.com/idem/idem/internal/httpsyntax"
)

// snapshot appends the fields of a header as they are now.
func snapshot(dst []adapter.Field, header http.Header) []adapter.Field {
	if len(header) == 0 {
		return dst
	}
	for name, values := range header {
		dst = append(dst, adapter.Field{Name: name, Values: values})
	}
	return dst
}

func valuesOf(fields []adapter.Field, name string) (values []string, found bool) {
	for i := range fields {
		if fields[i].Name == name {
			return fields[i].Values, true
		}
	}
	return nil, false
}

// restore replaces the content of header with fields.
func restore(header http.Header, fields []adapter.Field) {
	clear(header)
	for _, field := range fields {
		header[field.Name] = field.Values
	}
}

// unchanged reports whether the header still equals fields, and announces no trailers.
func unchanged(header http.Header, fields []adapter.Field) bool {
	return len(header) == len(fields) && !slices.ContainsFunc(fields, func(field adapter.Field) bool {
		return strings.HasPrefix(field.Name, "Trailer") || !slices.Equal(header[field.Name], field.Values)
	})
}

func trailersOf(header http.Header, frozen []adapter.Field) (trailers []adapter.Field) {
	var announced []string
	if i := slices.IndexFunc(frozen, func(field adapter.Field) bool { return field.Name == "Trailer" }); i >= 0 {
		announced = frozen[i].Values
	}
	for name, values := range header {
		if bare, prefixed := strings.CutPrefix(name, http.TrailerPrefix); prefixed || httpsyntax.HasToken(announced, name) {
			trailers = append(trailers, adapter.Field{Name: http.CanonicalHeaderKey(bare), Values: values})
		}
	}
	return trailers
}
