package cli

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"unicode"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/idem/idem/idemadmin"
)

var (
	recordID = regexp.MustCompile(`^[[:xdigit:]]{64}$`)
	// listMarker is a bullet or a number in front of a line, such as "- " or "12. ".
	listMarker = regexp.MustCompile(`^([-*•–]|\d+[.)])\s+`)
	// tableRow is a row that idem keys list prints. Only its first cell is an id, though a key can look like one.
	tableRow    = regexp.MustCompile(`^([[:xdigit:]]{64})\s+(running|done|unknown)\s`)
	tableHeader = regexp.MustCompile(`^ID\s+STATE\s+STARTED\s`)
)

// readRefs returns the records that the arguments name. The argument "-" stands for those on standard input.
func readRefs(ids []string, stdin io.Reader) ([]idemadmin.Ref, error) {
	var refs []idemadmin.Ref
	for _, id := range ids {
		if id != "-" {
			refs = append(refs, refTo(id))
			continue
		}
		// Editors add a byte order mark, and PowerShell writes UTF-16.
		text, err := io.ReadAll(transform.NewReader(stdin, textunicode.BOMOverride(transform.Nop)))
		if err != nil {
			return nil, err
		}
		listed, err := parseRefs(string(text))
		if err != nil {
			return nil, err
		}
		refs = append(refs, listed...)
	}
	if len(refs) == 0 {
		return nil, errors.New("the input names no record")
	}
	return refs, nil
}

// refTo writes the id in lower case, so that one id in two spellings counts as one record.
func refTo(id string) idemadmin.Ref { return idemadmin.Ref{ID: strings.ToLower(id)} }

// parseRefs reads a list of records. It refuses the whole list if one line is not understood,
// because that line may say something like "do not release" next to an id.
func parseRefs(text string) ([]idemadmin.Ref, error) {
	var refs []idemadmin.Ref
	parse, first := parseLine, true
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimRight(line, "\r")
		if len(wordsOf(line)) == 0 {
			continue
		}
		if first {
			first = false
			if column, isHeader := findIDColumn(line); isHeader {
				parse = column.parseRow
				continue
			}
		}
		found, err := parse(line)
		if err != nil {
			return nil, fmt.Errorf("line %d of the input %w. Nothing was changed", i+1, err)
		}
		refs = append(refs, found...)
	}
	return refs, nil
}

// wordsOf splits a line at spaces, separators, quotes and brackets.
func wordsOf(line string) []string {
	return strings.FieldsFunc(line, func(r rune) bool {
		return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) || strings.ContainsRune(",;[]\"'`“”‘’", r)
	})
}

// parseLine reads a line that idem keys list has printed, or a line that holds only ids.
func parseLine(line string) ([]idemadmin.Ref, error) {
	line = strings.TrimSpace(line)
	if strings.HasPrefix(line, "{") {
		var ref idemadmin.Ref
		err := json.Unmarshal([]byte(line), &ref)
		if err != nil || ref.ID == "" {
			return nil, errors.New("is not a record with an id: give one record a line, as jq -c does")
		}
		return []idemadmin.Ref{ref}, nil
	}
	if tableHeader.MatchString(line) {
		return nil, nil
	}
	if row := tableRow.FindStringSubmatch(line); row != nil {
		return []idemadmin.Ref{refTo(row[1])}, nil
	}
	var refs []idemadmin.Ref
	for _, word := range wordsOf(listMarker.ReplaceAllString(line, "")) {
		if !recordID.MatchString(word) {
			return nil, fmt.Errorf("has %.80q, which is not a record's id of 64 hexadecimal digits: "+
				"idem keys list --label NAME=VALUE finds the ids, and several columns need a header row that names one of them id", word)
		}
		refs = append(refs, refTo(word))
	}
	return refs, nil
}

// idColumn says where the rows of a spreadsheet have the record's id.
type idColumn struct {
	separator rune
	index     int
}

// findIDColumn reports whether the line is a header row with a column named id.
func findIDColumn(line string) (idColumn, bool) {
	for _, separator := range "\t,;" {
		column := idColumn{separator: separator}
		column.index = slices.IndexFunc(column.cells(line), func(name string) bool { return strings.EqualFold(strings.TrimSpace(name), "id") })
		if column.index >= 0 {
			return column, true
		}
	}
	return idColumn{}, false
}

// cells returns nil for a line that is not valid CSV.
func (c idColumn) cells(line string) []string {
	reader := csv.NewReader(strings.NewReader(line))
	reader.Comma = c.separator
	cells, err := reader.Read()
	if err != nil {
		return nil
	}
	return cells
}

func (c idColumn) parseRow(line string) ([]idemadmin.Ref, error) {
	cells := c.cells(line)
	if c.index >= len(cells) || strings.TrimSpace(cells[c.index]) == "" {
		return nil, errors.New("has nothing in the column id")
	}
	return parseLine(cells[c.index])
}
