package httpsyntax

import (
	"strings"
	"testing"
	"unicode"
)

func FuzzSourceSyntax(f *testing.F) {
	for _, text := range []string{" Header : x-account ", "json:订单.id", "json:a..b", "xml:a.@b", "jwt:https://a.example/b", "form:a[b]", "tls:client-certificate", "path:", "\x1b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		source, err := ParseSource(text)
		if err != nil {
			if strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Fatalf("the error is %q", err)
			}
			return
		}
		if _, name, _ := strings.Cut(text, ":"); source.Name == "" || !strings.EqualFold(source.Name, strings.TrimSpace(name)) {
			t.Fatalf("it reads %q", source.Name)
		}
		if again, err := ParseSource(source.String()); err != nil || again.String() != source.String() {
			t.Fatalf("%q is read back as %q, with %v", source, again, err)
		}
	})
}
