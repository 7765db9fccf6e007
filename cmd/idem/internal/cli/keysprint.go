package cli

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/idem/idem/idemadmin"
)

// inert makes a caller's text safe to print. It quotes text with control characters, which a terminal would obey.
func inert(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	return strconv.Quote(text)
}

// printJSON prints one record a line. It escapes every character that is not printable,
// because JSON allows some control characters that a terminal would obey.
func printJSON(to io.Writer, records ...idemadmin.Record) error {
	var lines []byte
	for i := range records {
		for _, r := range string(jsonLine(records[i])) {
			if unicode.IsPrint(r) {
				lines = utf8.AppendRune(lines, r)
				continue
			}
			for _, unit := range utf16.AppendRune(nil, r) {
				lines = fmt.Appendf(lines, `\u%04x`, unit)
			}
		}
		lines = append(lines, '\n')
	}
	_, err := to.Write(lines)
	return err
}

func newTable(to io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(to, 0, 0, 2, ' ', 0) }

func printRow(table io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = inert(cell)
	}
	fmt.Fprintln(table, strings.Join(cells, "\t"))
}

func printTable(to io.Writer, records []idemadmin.Record) error {
	table := newTable(to)
	for i := range records {
		if i == 0 {
			printRow(table, "ID", "STATE", "STARTED", "KEY", "WORK", "LABELS")
		}
		r := &records[i]
		printRow(table, r.ID, r.State, r.StartedAt.Format(time.RFC3339), r.Key, workOf(r)+stepsHint(r), labelsOf(r))
	}
	return table.Flush()
}

func workOf(r *idemadmin.Record) string {
	return cmp.Or(r.Unreadable, strings.TrimSpace(r.Method+" "+r.Path), r.Strategy+" "+r.Op)
}

// stepsHint tells the reader of a listing that part of the work has happened.
func stepsHint(r *idemadmin.Record) string {
	if len(r.Steps) == 0 {
		return ""
	}
	return fmt.Sprintf(" (finished steps: %d)", len(r.Steps))
}

func labelsOf(r *idemadmin.Record) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(r.Labels)) {
		pairs = append(pairs, name+"="+r.Labels[name])
	}
	return strings.Join(pairs, " ")
}

func printRecord(to io.Writer, r *idemadmin.Record) error {
	table := newTable(to)
	rows := [][2]string{
		{"id", r.ID}, {"state", r.State}, {"key", r.Key}, {"work", workOf(r)}, {"labels", labelsOf(r)}, {"scope", r.Scope},
		{"strategy", r.Strategy}, {"namespace", r.Namespace}, {"attempt", strconv.Itoa(r.Attempt)}, {"instance", r.Instance},
		{"started", r.StartedAt.Format(time.RFC3339)}, {"stopped by", r.StoppedBy.Format(time.RFC3339)}, {"expires", r.ExpiresAt.Format(time.RFC3339)},
	}
	for _, step := range r.Steps {
		rows = append(rows, [2]string{"finished step", step.Name + " at " + step.FinishedAt.Format(time.RFC3339)})
	}
	if len(r.Steps) > 0 && r.State == "unknown" {
		rows = append(rows, [2]string{"if released", "the same request resumes after the finished steps, which do not run again"})
	}
	result := cmp.Or(r.Result, &idemadmin.Result{})
	if result.Status != 0 {
		rows = append(rows, [2]string{"status", strconv.Itoa(result.Status)})
	}
	for _, name := range slices.Sorted(maps.Keys(result.Headers)) {
		rows = append(rows, [2]string{"header", name + ": " + strings.Join(result.Headers[name], ", ")})
	}
	if len(result.Body) < result.Size {
		rows = append(rows, [2]string{"body", fmt.Sprintf("%d bytes, which --body shows", result.Size)})
	}
	for line := range strings.Lines(string(result.Body)) {
		rows = append(rows, [2]string{"body", strings.TrimRight(line, "\r\n")})
	}
	for _, row := range rows {
		if row[1] != "" {
			printRow(table, row[0], row[1])
		}
	}
	return table.Flush()
}

func printReport(to io.Writer, action string, dryRun bool, report idemadmin.Report) error {
	table, done, failed := newTable(to), action+"d", 0
	if dryRun {
		done = "would " + action
	}
	for i := range report.Results {
		if result := &report.Results[i]; result.Error == "" {
			printRow(table, done, result.Record.ID, result.Record.Key, labelsOf(&result.Record))
		} else {
			failed++
			printRow(table, "FAILED", result.Record.ID, result.Record.Key, result.Error)
		}
	}
	if err := table.Flush(); err != nil || failed == 0 {
		return err
	}
	return fmt.Errorf("%d of %d records were not %s", failed, len(report.Results), done)
}
