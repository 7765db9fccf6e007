package fingerprint_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"mime/multipart"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/testkit"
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

// field is a name and a value. The order of fields has meaning within one name only.
type field struct{ name, value string }

// drawFields draws from so few names and values that near misses are common.
func drawFields(random *rand.Rand) []field {
	names := []string{"a", "b", "ab", "a=", "a&b", "a b", "a+b", "名"}
	values := []string{"", "b", "=b", "b&a=b", " ", "+", "%20", "\r\n--", strings.Repeat("x", 511), strings.Repeat("x", 512), strings.Repeat("x", 3000)}
	fields := make([]field, 1+random.IntN(4))
	for i := range fields {
		fields[i] = field{names[random.IntN(1+random.IntN(len(names)))], values[random.IntN(1+random.IntN(len(values)))]}
	}
	return fields
}

func sortedByName(fields []field) []field {
	return slices.SortedStableFunc(slices.Values(fields), func(a, b field) int { return strings.Compare(a.name, b.name) })
}

func spellForm(fields []field, style *rand.Rand) string {
	escape := func(text string) string {
		var escaped strings.Builder
		for _, c := range []byte(text) {
			switch plain := style.IntN(3) > 0; {
			case plain && c == ' ':
				escaped.WriteByte('+')
			case plain && !strings.ContainsRune("&=+%", rune(c)):
				escaped.WriteByte(c)
			default:
				fmt.Fprintf(&escaped, []string{"%%%02x", "%%%02X"}[style.IntN(2)], c)
			}
		}
		return escaped.String()
	}
	pairs := make([]string, len(fields))
	for i, f := range fields {
		pairs[i] = escape(f.name) + "=" + escape(f.value)
	}
	return strings.Join(pairs, []string{"&", "&&"}[style.IntN(2)])
}

func spellMultipart(fields []field, boundary string) fingerprint.Request {
	var content strings.Builder
	parts := multipart.NewWriter(&content)
	testkit.Check(parts.SetBoundary(boundary))
	for _, f := range fields {
		testkit.Check(parts.WriteField(f.name, f.value))
	}
	testkit.Check(parts.Close())
	return body(parts.FormDataContentType(), content.String())
}

func TestFieldsMatchExactlyWhenTheyMeanTheSame(t *testing.T) {
	var random *rand.Rand
	for name, spelled := range map[string]func([]field) fingerprint.Request{
		"form":      func(fields []field) fingerprint.Request { return asForm(spellForm(fields, random)) },
		"query":     func(fields []field) fingerprint.Request { return asQuery(spellForm(fields, random)) },
		"multipart": func(fields []field) fingerprint.Request { return spellMultipart(fields, fmt.Sprint(random.Uint64())) },
	} {
		random = rand.New(rand.NewPCG(5, 6))
		meanings := map[fingerprint.Sum][]field{}
		for range 500 {
			fields := drawFields(random)
			meaning, got := sortedByName(fields), sum(t, fingerprint.Rules{}, spelled(fields))
			if got != sum(t, fingerprint.Rules{}, spelled(meaning)) {
				t.Fatalf("%s: two spellings of %.20q differ", name, fields)
			}
			if other, taken := meanings[got]; taken && !slices.Equal(other, meaning) {
				t.Fatalf("%s: %.20q matches %.20q", name, meaning, other)
			}
			meanings[got] = meaning
		}
	}
}

func TestJSONTextsMatchExactlyWhenTheyMeanTheSame(t *testing.T) {
	texts := map[fingerprint.Sum]string{}
	for seed := range uint64(200) {
		text := spell(seed, seed, 1)
		got := sum(t, fingerprint.Rules{}, asJSON(text))
		if other, taken := texts[got]; taken {
			wantNoFalseMatch(t, []byte(text), []byte(other))
		}
		texts[got] = text
		if value, _ := decode([]byte(text)); got != sum(t, fingerprint.Rules{}, asJSON(string(testkit.Must(json.Marshal(value))))) {
			t.Fatalf("%.200q differs from what encoding/json makes of it", text)
		}
	}
}
