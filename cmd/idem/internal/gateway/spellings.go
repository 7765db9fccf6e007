package gateway

import (
	"net/url"
	"slices"
	"strings"
)

// spellings knows how the routes spell the segments of their paths. It maps a segment in lower case to its spellings.
type spellings map[string][]string

// add notes the segments of a pattern, apart from its wildcards.
func (s *spellings) add(pattern string) {
	if *s == nil {
		*s = spellings{}
	}
	_, path, _ := strings.Cut(pattern, "/")
	for segment := range strings.SplitSeq(path, "/") {
		if !strings.HasPrefix(segment, "{") {
			folded := foldSegment(segment)
			(*s)[folded] = append((*s)[folded], segment)
		}
	}
}

// respell returns the URL with each segment spelt as a route spells it, or nil if that changes nothing.
func (s spellings) respell(target *url.URL) *url.URL {
	segments, changed := strings.Split(target.EscapedPath(), "/"), false
	for i, segment := range segments {
		if known := s[foldSegment(segment)]; known != nil && !slices.Contains(known, segment) {
			segments[i], changed = known[0], true
		}
	}
	if !changed {
		return nil
	}
	escaped := strings.Join(segments, "/")
	path, _ := url.PathUnescape(escaped) // the request and the patterns have only valid escapes
	return &url.URL{Path: path, RawPath: escaped}
}

func foldSegment(segment string) string {
	if plain, err := url.PathUnescape(segment); err == nil {
		segment = plain
	}
	return strings.ToLower(segment)
}
