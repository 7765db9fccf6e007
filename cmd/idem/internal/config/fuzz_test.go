package config_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	encoding "golang.org/x/text/encoding/unicode"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/internal/testkit"
)

// reading returns the settings in a file, or its fault, as text to compare.
func reading(t *testing.T, path, text string) string {
	t.Helper()
	testkit.Check(os.WriteFile(path, []byte(text), 0o600))
	c, err := config.Load(config.Input{File: path, Environment: []string{"A=hunter2"}})
	if err == nil {
		return fmt.Sprintf("%v %v %v %+v %+v %+v", c.Upstream, c.Store.Name, c.Listen, c.Engine, c.Defaults, c.Routes)
	}
	if _, ok := errors.AsType[*config.Error](err); !ok || !strings.HasPrefix(err.Error(), path) {
		t.Fatalf("%q does not name the file", err)
	}
	if strings.ContainsFunc(err.Error(), unicode.IsControl) {
		t.Fatalf("%q has a control character", err)
	}
	return err.Error()
}

func FuzzFileReadsTheSameHoweverItIsSaved(f *testing.F) {
	for _, text := range []string{
		"# 网关\nnamespace: \"é\"\nretention: 1d12h\nstore: 'memory:'\nmax_request_size: 1MiB\ntrusted_proxies: [10.0.0.0/8]\n",
		"routes:\n  - &a\n    match: POST /a/{id}\n    scope: [header:A, 'json:a.b']\n    lock: path:id\n\n  - <<: *a\n    match: PUT /b/{id}\n",
		"routes:\n- {match: /h, strategy: webhook, sender: stripe, secret: \"${A}\"}\n- match: /o\n  outcome: {from: 'json:code', release: [1]}\n",
		"namespace: >-\n  a\n  ${B:-b}\nlease: !!str 5s\n? wait\n: ~\n...\n",
	} {
		f.Add(upstream + text)
	}
	path := filepath.Join(f.TempDir(), "idem.yaml")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(strings.ToLower(text), "public") { // such a setting names a file to read
			t.Skip()
		}
		want := reading(t, path, text)
		if !utf8.ValidString(text) || strings.ContainsAny(text, "\r\ufeff") {
			return
		}
		for name, saved := range map[string]string{
			"a BOM":  "\ufeff" + text,
			"CRLF":   strings.ReplaceAll(text, "\n", "\r\n"),
			"CR":     strings.ReplaceAll(text, "\n", "\r"),
			"UTF-16": testkit.Must(encoding.UTF16(encoding.LittleEndian, encoding.UseBOM).NewEncoder().String(text)),
		} {
			if got := reading(t, path, saved); got != want {
				t.Fatalf("with %s it is\n%s\nand without\n%s", name, got, want)
			}
		}
	})
}

func FuzzValueArrivesAsItWasWritten(f *testing.F) {
	f.Add("商店 #1: 'a' \"b\" \\ ${A} 😀")
	f.Add("0x1F")
	path := filepath.Join(f.TempDir(), "idem.yaml")
	f.Fuzz(func(t *testing.T, value string) {
		if value == "" || value != strings.TrimSpace(value) || !utf8.ValidString(value) || strings.ContainsRune(value, utf8.RuneError) {
			t.Skip()
		}
		literal := strings.ReplaceAll(value, "${", "$${")
		spellings := []string{"${VALUE}", string(testkit.Must(json.Marshal(literal)))}
		if !strings.ContainsFunc(value, unicode.IsControl) {
			spellings = append(spellings, "'"+strings.ReplaceAll(literal, "'", "''")+"'")
		}
		if !strings.EqualFold(value, "null") && !strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
			spellings = append(spellings, value)
		}
		for _, spelled := range spellings {
			testkit.Check(os.WriteFile(path, []byte(upstream+"namespace: "+spelled+"\n"), 0o600))
			if c, err := config.Load(config.Input{File: path, Environment: []string{"VALUE=" + value}}); err != nil {
				t.Fatalf("%q: %v", spelled, err)
			} else if c.Engine.Namespace != value {
				t.Fatalf("%q is read as %q", spelled, c.Engine.Namespace)
			}
		}
	})
}
