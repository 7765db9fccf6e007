package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/idemadmin"
)

const (
	manyRecords = "\n\nEvery record is checked before any is changed. An ID of - reads standard input, which\n" +
		"holds ids, rows of list, a spreadsheet with a column named id, or lines of list --json.\n" +
		"Prefer lines of list --json: they are refused if a record has changed since it was listed."
	byteOrderMark = "\uFEFF"
)

func releaseCommand(process Process) *cobra.Command {
	var change idemadmin.Change
	command := changeCommand(process, "release", &change, nil)
	command.Short = "Free the keys of work that did not happen"
	command.Long = "Free the keys of work that did not happen. A retry then runs the work, except for\n" +
		"the steps that have finished: those do not run again." + manyRecords
	command.Flags().BoolVar(&change.Force, "force", false, "also if the work may still be running")
	return command
}

func resolveCommand(process Process) *cobra.Command {
	change, bodyFile := idemadmin.Change{Result: &idemadmin.Result{Headers: http.Header{}}}, ""
	result := change.Result
	command := changeCommand(process, "resolve", &change, func() error { return readBody(result, bodyFile, process.Stdin) })
	command.Use += " --status N --body-file F"
	command.Short = "Store the result of work that did happen"
	command.Long = "Store the result of work that did happen. Every retry then gets it, and it never changes.\n" +
		"For a record of idem.Do, the status is 200 and the body is the value in JSON." + manyRecords
	flags := command.Flags()
	flags.IntVar(&result.Status, "status", 0, "the response's `status`")
	flags.StringVar(&bodyFile, "body-file", "", "a `file` with its body, or - for standard input")
	flags.FuncP("header", "H", "one of its headers, as `'Name: value'`; a JSON body gets its Content-Type", func(text string) error {
		name, value, found := strings.Cut(text, ":")
		if !found {
			return errors.New("write it as 'Name: value'")
		}
		result.Headers.Add(strings.TrimSpace(name), strings.TrimSpace(value))
		return nil
	})
	_ = command.MarkFlagRequired("status") // fails only for a flag that is not defined
	command.PreRunE = func(_ *cobra.Command, ids []string) error {
		if bodyFile == "-" && slices.Contains(ids, "-") {
			return errors.New("standard input cannot hold both the ids and the body")
		}
		return nil
	}
	return command
}

// readBody reads the response's body from a file, or from standard input if the file is "-".
// A JSON body loses its byte order mark, and gets a Content-Type if it has none.
func readBody(result *idemadmin.Result, file string, stdin io.Reader) (err error) {
	switch file {
	case "":
	case "-":
		result.Body, err = io.ReadAll(stdin)
	default:
		result.Body, err = os.ReadFile(file)
	}
	if bare := bytes.TrimPrefix(result.Body, []byte(byteOrderMark)); json.Valid(bare) {
		result.Body = bare
		if result.Headers.Get("Content-Type") == "" {
			result.Headers.Set("Content-Type", "application/json")
		}
	}
	return err
}

// changeCommand builds what release and resolve have in common. prepare, if it is set, completes the change before it is sent.
func changeCommand(process Process, action string, change *idemadmin.Change, prepare func() error) *cobra.Command {
	command := &cobra.Command{Use: action + " ID...", Args: cobra.MinimumNArgs(1)}
	command.Flags().BoolVar(&change.DryRun, "dry-run", false, "check and list the records, and change nothing")
	command.Flags().StringVar(&change.Reason, "reason", "", "`text` for the audit log")
	command.RunE = withAdmin(command, process, func(admin *adminClient) (err error) {
		change.Records, err = readRefs(command.Flags().Args(), process.Stdin)
		if err == nil && prepare != nil {
			err = prepare()
		}
		if err != nil {
			return err
		}
		report, err := ask[idemadmin.Report](admin, "records/"+action, jsonLine(*change))
		if err != nil {
			return err
		}
		return printReport(process.Stdout, action, change.DryRun, report)
	})
	return command
}
