package check

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"
)

// Verdict is what a probe found.
type Verdict string

// These are the verdicts that a probe can give.
const (
	Pass       Verdict = "pass"
	Fail       Verdict = "fail"
	CannotTell Verdict = "cannot tell"
	Skipped    Verdict = "skipped"
)

// Result is one probe's verdict. Its texts are safe to print.
type Result struct {
	Probe    string  `json:"probe"`
	Verdict  Verdict `json:"verdict"`
	Evidence string  `json:"evidence"`
	Remedy   string  `json:"remedy,omitempty"`
}

// Report is the outcome of a check.
type Report struct {
	Target  string   `json:"target"`
	Verdict Verdict  `json:"verdict"` // the worst verdict of any probe
	Probed  bool     `json:"probed"`  // false when the first request was not accepted
	Probes  []Result `json:"probes"`
}

func (r *Report) add(result Result) {
	r.Probes = append(r.Probes, result)
	r.Verdict = worst(r.Probes).Verdict
}

func worst(results []Result) Result {
	order := []Verdict{Skipped, Pass, CannotTell, Fail}
	return slices.MaxFunc(results, func(a, b Result) int { return slices.Index(order, a.Verdict) - slices.Index(order, b.Verdict) })
}

// WriteJSON writes one JSON object.
func (r Report) WriteJSON(out io.Writer) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}

// WriteTable writes a table that is 100 columns wide.
func (r Report) WriteTable(out io.Writer) error {
	const row, textWidth = "%-14s%-13s%s\n", 73
	var table strings.Builder
	fmt.Fprintf(&table, row, "PROBE", "VERDICT", "EVIDENCE")
	var previous []string
	for _, result := range r.Probes {
		lines := wrap(result.Evidence, textWidth)
		if result.Remedy != "" {
			lines = append(lines, wrap("Remedy: "+result.Remedy, textWidth)...)
		}
		if slices.Equal(lines, previous) {
			lines = []string{"As above."}
		} else {
			previous = lines
		}
		fmt.Fprintf(&table, row, result.Probe, result.Verdict, lines[0])
		for _, line := range lines[1:] {
			fmt.Fprintf(&table, row, "", "", line)
		}
	}
	_, err := fmt.Fprintf(out, "%s\nVerdict: %s\n", &table, r.Verdict)
	return err
}

func wrap(text string, width int) (lines []string) {
	for word := range strings.FieldsSeq(text) {
		if last := len(lines) - 1; last >= 0 && utf8.RuneCountInString(lines[last]+word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, word)
		}
	}
	return lines
}
