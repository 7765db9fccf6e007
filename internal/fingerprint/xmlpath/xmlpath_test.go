package xmlpath_test

import (
	"slices"
	"testing"
)

func TestOnlyTheFirstDeclarationNamesTheEncoding(t *testing.T) {
	const declaration = `<?xml version="1.0" encoding="latin1"?>`
	for document, want := range map[string][]string{
		declaration + "<id>\xe9</id>":               {"é"},
		declaration + declaration + "<id>\xe9</id>": nil,
		"<id>" + declaration + "é</id>":             nil,
	} {
		if got := values("id", document); !slices.Equal(got, want) {
			t.Errorf("%q gave %q", document, got)
		}
	}
}
