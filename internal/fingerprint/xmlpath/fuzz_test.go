package xmlpath_test

import (
	"encoding/xml"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"

	"github.com/idem/idem/internal/fingerprint/xmlpath"
	"github.com/idem/idem/internal/testkit"
)

func values(path, document string) []string {
	parsed, _ := xmlpath.Parse(path)
	return parsed.Values(strings.NewReader(document))
}

var xmlCharacters = regexp.MustCompile(`^[\t\n\r -\x{FFFD}\x{10000}-\x{10FFFF}]*$`)

func FuzzValueSurvivesEveryWayOfSaving(f *testing.F) {
	f.Add("订单 <7> & \"é\"\r\n")
	f.Add(" ]]> ")
	f.Fuzz(func(t *testing.T, value string) {
		if !utf8.ValidString(value) || !xmlCharacters.MatchString(value) {
			t.Skip()
		}
		var escaped strings.Builder
		testkit.Check(xml.EscapeText(&escaped, []byte(value)))
		document := func(encoding string) string {
			return `<?xml version="1.0" encoding="` + encoding + "\"?>\r\n\r\n" +
				`<o:order xmlns:o="urn:o" xmlns:id="urn:id" id="` + escaped.String() + "\">\r\n<id>" + escaped.String() + "</id></o:order>\r\n"
		}
		saved := []string{
			document("UTF-8"), "\ufeff" + document("utf-8"),
			testkit.Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(document("UTF-16"))),
			testkit.Must(unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(document("UTF-16"))),
		}
		if text, err := simplifiedchinese.GBK.NewEncoder().String(document("GBK")); err == nil {
			saved = append(saved, text)
		}
		for _, text := range saved {
			for _, path := range []string{"id", "order.id", "order.@id"} {
				if got := values(path, text); !slices.Equal(got, []string{strings.TrimSpace(value)}) {
					t.Fatalf("%s of %q is %q", path, text, got)
				}
			}
		}
	})
}

func FuzzAgreesWithUnmarshal(f *testing.F) {
	f.Add(`<r><o><id> 1 </id><id><![CDATA[a]]><!-- b -->&#99;</id></o><o><n:id>2<x/></n:id></o></r>`)
	f.Add(`<!DOCTYPE r [<!ENTITY e "x">]><r><o><id>&e;</id></o></r>`)
	f.Fuzz(func(t *testing.T, document string) {
		got := values("r.o.id", document)
		// Unmarshal reads only UTF-8, and knows no path that starts below the root.
		if len(got) == 0 || document[0] >= 0xFE || strings.Contains(document, "encoding") {
			return
		}
		var root struct {
			IDs []struct {
				Text     string     `xml:",chardata"`
				Children []xml.Name `xml:",any"`
			} `xml:"o>id"`
			Deeper []xml.Name `xml:"r"`
		}
		if err := xml.Unmarshal([]byte(document), &root); err != nil {
			t.Fatalf("got %q, though %v", got, err)
		}
		var want []string
		for _, id := range root.IDs {
			if len(id.Children) > 0 {
				id.Text = ""
			}
			if text := strings.TrimSpace(id.Text); !slices.Contains(want, text) && len(want) < 64 {
				want = append(want, text)
			}
		}
		if len(root.Deeper) == 0 && !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}
