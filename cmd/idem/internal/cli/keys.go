package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/idemadmin"
)

func keysCommand(process Process) *cobra.Command {
	command := &cobra.Command{
		Use:   "keys",
		Short: "Find records, and settle those whose outcome is unknown",
		Long: "Find records, and settle those whose outcome is unknown. It asks a gateway's admin\n" +
			"listener, with IDEM_ADMIN_TOKEN if that needs one. If a store is named it opens that\n" +
			"instead, with IDEM_ENCRYPTION_KEYS if its records are encrypted.",
		Example: "  idem keys list --state unknown\n" +
			"  idem keys resolve ID --status 201 --body-file receipt.json --reason 'the bank has it'\n" +
			"  idem keys list --state unknown --label order_id=1042 --json | idem keys release -",
	}
	command.AddCommand(listCommand(process), showCommand(process), releaseCommand(process), resolveCommand(process))
	return command
}

func listCommand(process Process) *cobra.Command {
	command := &cobra.Command{
		Use:     "list",
		Short:   "List records",
		Example: "  idem keys list --state unknown --since 2h\n  idem keys list --label 1042 --store postgres://db/shop",
		Args:    cobra.NoArgs,
	}
	flags, query := command.Flags(), url.Values{"limit": {"1000"}}
	filter := func(name, usage string, parse func(string) (string, error)) {
		flags.Func(name, usage, func(text string) error {
			switch {
			case text == "": // an unset shell variable must not select every record
				return errors.New("it is empty")
			case query.Has(name): // dropping the earlier value would list records that were meant to be left out
				return errors.New("give it only once")
			}
			value, err := parse(text)
			query.Set(name, value)
			return err
		})
	}
	asIs := func(text string) (string, error) { return text, nil }
	filter("state", "only records in this `state`: running, done or unknown", parseState)
	filter("key", "only those with this `key`", asIs)
	filter("label", "only those with this label, as `NAME=VALUE`; without --json, a VALUE alone searches every label", asIs)
	filter("since", "only those that started within this `duration`, such as 2h or 7d", func(text string) (string, error) {
		age, err := config.ParseDuration(text)
		return time.Now().Add(-age).UTC().Format(time.RFC3339Nano), err
	})
	asJSON := flags.Bool("json", false, "print one JSON object a line")
	// JSON lines are piped to release without anyone reading them, so they must not mix up order 1042 and customer 1042.
	command.PreRunE = func(*cobra.Command, []string) error {
		name, value, _ := strings.Cut(query.Get("label"), "=")
		if *asJSON && query.Has("label") && (name == "" || value == "") {
			return errors.New("with --json, write --label as NAME=VALUE, such as order_id=1042: a value alone could also be another label's, such as a customer's")
		}
		return nil
	}
	command.RunE = withAdmin(command, process, func(admin *adminClient) error {
		var records []idemadmin.Record
		leftOut := map[string]int{}
		for {
			page, err := ask[idemadmin.Page](admin, "records?"+query.Encode(), nil)
			if err != nil {
				return err
			}
			if *asJSON {
				err = printJSON(process.Stdout, withLabel(page.Records, query.Get("label"))...)
			} else {
				records = append(records, page.Records...)
			}
			if err != nil {
				return err
			}
			for why, count := range page.LeftOut {
				leftOut[why] += count
			}
			if page.Next == "" {
				break
			}
			query.Set("after", page.Next)
		}
		for _, why := range slices.Sorted(maps.Keys(leftOut)) {
			fmt.Fprintf(process.Stderr, "Records that are left out, since %s: %d\n", inert(why), leftOut[why])
		}
		if len(records) == 0 && !*asJSON {
			fmt.Fprintln(process.Stderr, "No record matches.")
		}
		slices.SortFunc(records, func(a, b idemadmin.Record) int { return a.StartedAt.Compare(b.StartedAt) })
		return printTable(process.Stdout, records)
	})
	return command
}

// withLabel keeps the records that have the label NAME=VALUE, or all records if label is empty.
// The API also returns a record if any other label has that whole text as its value.
func withLabel(records []idemadmin.Record, label string) []idemadmin.Record {
	name, value, named := strings.Cut(label, "=")
	return slices.DeleteFunc(records, func(record idemadmin.Record) bool { return named && record.Labels[name] != value })
}

func parseState(text string) (string, error) {
	if !slices.Contains([]string{"running", "done", "unknown"}, text) {
		return "", errors.New("write running, done or unknown")
	}
	return text, nil
}

func showCommand(process Process) *cobra.Command {
	command := &cobra.Command{Use: "show ID", Short: "Show one record", Args: cobra.ExactArgs(1)}
	body := command.Flags().Bool("body", false, "show the stored headers and body too")
	asJSON := command.Flags().Bool("json", false, "print JSON, in which the body is base64")
	command.RunE = withAdmin(command, process, func(admin *adminClient) error {
		record, err := ask[idemadmin.Record](admin, fmt.Sprintf("records/%s?body=%t", url.PathEscape(command.Flags().Arg(0)), *body), nil)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(process.Stdout, record)
		}
		return printRecord(process.Stdout, &record)
	})
	return command
}

// jsonLine encodes a value as one line of JSON. Encoding these types cannot fail.
func jsonLine[T idemadmin.Record | idemadmin.Change](value T) []byte {
	line, _ := json.Marshal(value) //nolint:errchkjson // it cannot see through the type parameter
	return line
}
