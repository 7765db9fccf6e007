package fingerprint_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/idem/idem/internal/fingerprint"
)

// speller writes one JSON value, drawn from meaning, in a spelling drawn from style.
type speller struct{ meaning, style *rand.Rand }

func (s speller) space() string { return []string{"", "", "", " ", "\r\n\t"}[s.style.IntN(5)] }

func (s speller) text(suffix string) string {
	alphabet := []rune("ab \"\\/\n\x7fé名😀")
	size := []int{0, 1, 7, 8, 30, 509, 510, 511, 3000}[s.meaning.IntN(1+s.meaning.IntN(9))]
	letters, escapes := 1+s.meaning.IntN(len(alphabet)), s.style.IntN(2) == 0
	var text strings.Builder
	for range size {
		r := alphabet[s.meaning.IntN(letters)]
		if r >= ' ' && r != '"' && r != '\\' && (!escapes || s.style.IntN(4) > 0) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return `"` + text.String() + suffix + `"`
}

func (s speller) value(depth int) string {
	kind := s.meaning.IntN(6)
	if depth == 0 || kind < 2 {
		if kind%2 == 0 {
			return s.space() + s.text("") + s.space()
		}
		return s.space() + []string{"true", "false", "null", "0", "-12.50", "1e+9", "12345678901234567890"}[s.meaning.IntN(7)] + s.space()
	}
	items := make([]string, []int{0, 1, 2, 5, 40}[s.meaning.IntN(5)])
	for i := range items {
		if items[i] = s.value(depth - 1); kind > 2 {
			items[i] = s.space() + s.text(fmt.Sprint(i)) + s.space() + ":" + items[i]
		}
	}
	if kind == 2 {
		return "[" + s.space() + strings.Join(items, ",") + "]"
	}
	s.style.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return "{" + s.space() + strings.Join(items, ",") + "}"
}

func spell(meaning, style uint64, depth int) string {
	return speller{rand.New(rand.NewPCG(meaning, 0)), rand.New(rand.NewPCG(meaning, 1+style))}.value(depth)
}

func TestSpellingsOfOneValueMatch(t *testing.T) {
	for seed := range uint64(100) {
		wantClasses(t, fingerprint.Rules{}, asJSON, []string{spell(seed, 0, 2), spell(seed, 1, 2), spell(seed, 2, 2)})
	}
}

func decode(text []byte) (value any, ok bool) {
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	ok = json.Valid(text) && decoder.Decode(&value) == nil
	return value, ok
}

// wantNoFalseMatch holds the parser against encoding/json.
func wantNoFalseMatch(t *testing.T, a, b []byte) {
	t.Helper()
	if bytes.Equal(a, b) || sum(t, fingerprint.Rules{}, asJSON(string(a))) != sum(t, fingerprint.Rules{}, asJSON(string(b))) {
		return
	}
	first, firstOK := decode(a)
	second, secondOK := decode(b)
	if !firstOK || !secondOK || !reflect.DeepEqual(first, second) {
		t.Fatalf("%.200q matches %.200q", a, b)
	}
}

func TestChangedByteMatchesOnlyIfItMeansTheSame(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for seed := range uint64(2000) {
		text := []byte(spell(seed, 0, 1))
		changed := bytes.Clone(text)
		const bytesThatMatter = "\"\\,:[]{} 0e.-uA\x00\xff"
		changed[random.IntN(len(changed))] = bytesThatMatter[random.IntN(len(bytesThatMatter))]
		wantNoFalseMatch(t, text, changed)
	}
}

func FuzzJSON(f *testing.F) {
	f.Add([]byte(`{"a":[1,"\u00e9"],"b":{}}`), []byte(`{"b":{},"a":[1,"é"]}`))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		wantNoFalseMatch(t, a, b)
		wantNoFalseMatch(t, a, append([]byte(" "), a...))
		sum(t, fingerprint.Rules{}, asForm(string(a)))
	})
}
