package keysyntax_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/keysyntax"
)

var (
	printable    = regexp.MustCompile(`^[ -~]*$`)
	quotedString = regexp.MustCompile(`^"((?:[ !#-\[\]-~]|\\["\\])*)"$`) // RFC 8941, section 3.3.3
	unescape     = strings.NewReplacer(`\"`, `"`, `\\`, `\`)
	escape       = strings.NewReplacer(`"`, `\"`, `\`, `\\`)
)

// keyOf is the grammar as the docs give it. It returns "" for what is no key.
func keyOf(line string) string {
	key := strings.Trim(line, " \t")
	if quoted := quotedString.FindStringSubmatch(key); quoted != nil {
		key = unescape.Replace(quoted[1])
	} else if strings.HasPrefix(key, `"`) {
		return ""
	}
	if !printable.MatchString(key) || strings.TrimSpace(key) == "" || len(key) > 255 {
		return ""
	}
	return key
}

func FuzzKey(f *testing.F) {
	for _, line := range []string{"8e03978e-40d5-43e8", ` "a\"b\\" `, `"  "`, `"a";x`, "\ufeffkey", "12345678\x7f2345678", "key\r\n", strings.Repeat("k", 256)} {
		f.Add(line, "key")
	}
	f.Fuzz(func(t *testing.T, line, other string) {
		want := keyOf(line)
		key, err := keysyntax.Parse([]string{line})
		if key != want || (err == nil) != (want != "") {
			t.Fatalf("got %q and %v, want %q", key, err, want)
		} else if err != nil {
			if !printable.MatchString(err.Error()) {
				t.Fatalf("the error is %q", err)
			}
			return
		}
		if again, err := keysyntax.Parse([]string{line, `"` + escape.Replace(key) + `"`}); again != key {
			t.Fatalf("with its quoted form it gives %q and %v", again, err)
		}
		if _, err := keysyntax.Parse([]string{line, other}); (err == nil) != (keyOf(other) == key) {
			t.Fatalf("with a second line it gives %v", err)
		}
	})
}
