package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/check"
)

const maxCheckBody = 64 << 20

func checkCommand(process Process) *cobra.Command {
	command := &cobra.Command{
		Use:   "check URL [--data BODY] [-H HEADER] [--json]",
		Short: "Tell whether an API is idempotent, by sending it real writes",
		Long: "Send an API a repeat, concurrent duplicates, a changed body, a retry after a hang-up\n" +
			"and, with --other-caller, another caller's request, and judge the responses.\n\n" +
			"These are real writes, so use a test account. Only the URL is contacted. The exit\n" +
			"status is 1 if a probe fails or the API does not accept the first request.",
		Example: "  idem check http://127.0.0.1:8080/orders --data '{\"amount\": 100}'\n" +
			"  idem check https://sandbox.example/charges --data @charge.json \\\n" +
			"    -H \"Authorization: Bearer $ALICE\" --other-caller \"Authorization: Bearer $BOB\"",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("check takes one URL, such as http://127.0.0.1:8080/orders; quote a body or a header that has spaces")
			}
			return nil
		},
	}
	var options check.Options
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringP("data", "d", "{}", "the request's `body`, or @FILE, or @- for standard input")
	flags.StringArrayVarP(&options.Headers, "header", "H", nil, "a `header` for every request, as 'Name: value'")
	flags.StringVarP(&options.Method, "method", "X", "POST", "the `method`: POST, PATCH, PUT or DELETE")
	flags.StringVar(&options.KeyHeader, "key-header", check.DefaultKeyHeader, "the `name` of the header that carries the key")
	flags.StringArrayVar(&options.OtherCaller, "other-caller", nil, "a second account's credential, as a `header` that replaces the first's")
	flags.String("changed-data", "", "another valid `body`, or @FILE (default: --data with one value changed)")
	flags.StringSliceVar(&options.Ignore, "ignore", nil, "a `member` of the response that changes every time")
	flags.DurationVar(&options.Timeout, "timeout", check.DefaultTimeout, "the `time` allowed for each request")
	asJSON := flags.Bool("json", false, "print the report as JSON")
	command.RunE = func(command *cobra.Command, args []string) (err error) {
		options.URL = args[0]
		if flags.Lookup("data").Value.String() == "@-" && flags.Lookup("changed-data").Value.String() == "@-" {
			return errors.New("--data and --changed-data cannot both read standard input: put one in a file")
		}
		options.Body, err = checkBodyFlag(command, "data", process.Stdin)
		if err != nil {
			return err
		}
		options.ChangedBody, err = checkBodyFlag(command, "changed-data", process.Stdin)
		if err != nil {
			return err
		}
		checker, err := check.New(options)
		if err != nil {
			return err
		}
		return failing(func(command *cobra.Command) error { return runCheck(command, checker, *asJSON) })(command, args)
	}
	return command
}

func runCheck(command *cobra.Command, checker *check.Checker, asJSON bool) error {
	notice := fmt.Sprintf("Sending real writes to %s: about 40 requests, and any of them may take effect.\n", checker.Target())
	if change := checker.Change(); change != "" {
		notice += "Up to two have " + change + ".\n"
	}
	fmt.Fprintln(command.ErrOrStderr(), notice)
	report, err := checker.Run(command.Context())
	if err != nil {
		return fmt.Errorf("the check was stopped, and what it had sent may have taken effect: %w", err)
	}
	write := report.WriteTable
	if asJSON {
		write = report.WriteJSON
	}
	err = write(command.OutOrStdout())
	switch {
	case err != nil:
		return err
	case !report.Probed:
		return errors.New("nothing was checked, since the first request was not accepted")
	case report.Verdict == check.Fail:
		return errors.New("the API failed the check: see the remedies in the report")
	}
	return nil
}

// checkBodyFlag returns the body that a flag gives: its text, the file @FILE, or standard input for @-.
// It returns nil if the flag was not given.
func checkBodyFlag(command *cobra.Command, name string, stdin io.Reader) ([]byte, error) {
	flag := command.Flags().Lookup(name)
	if !flag.Changed {
		return nil, nil
	}
	path, isFile := strings.CutPrefix(flag.Value.String(), "@")
	if !isFile {
		return []byte(flag.Value.String()), nil
	}
	source := stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, fmt.Errorf("--%s: %w", name, err)
		}
		defer file.Close()
		source = file
	}
	body, err := io.ReadAll(io.LimitReader(source, maxCheckBody+1))
	if err != nil {
		return nil, fmt.Errorf("--%s: %w", name, err)
	}
	if len(body) > maxCheckBody {
		return nil, fmt.Errorf("--%s: it is larger than %d MiB: check with a smaller request", name, maxCheckBody>>20)
	}
	return body, nil
}
