package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/gateway"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpsyntax"
)

func configCommand(process Process) *cobra.Command {
	check := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Check the settings and show what they come to",
		Long: "Check the settings as serve would read them, from the file, the IDEM_* variables\n" +
			"and the flags, and show what they come to. No port and no store is opened.",
		Example: "  idem config check idem.yaml\n" +
			"  IDEM_RETENTION=7d idem config check --config idem.yaml",
		Args: cobra.MaximumNArgs(1),
	}
	input := addSettings(check, process)
	check.PreRunE = func(_ *cobra.Command, args []string) error {
		if len(args) > 0 && input.File != "" {
			return errors.New("name the file once: as an argument, or with --config")
		}
		input.File += strings.Join(args, "")
		return nil
	}
	check.RunE = failing(func(*cobra.Command) error {
		c, err := config.Load(*input)
		if err == nil {
			err = cmp.Or(c.LocateStores(), gateway.Check(c))
		}
		if err != nil {
			return err
		}
		for _, warning := range c.Warnings {
			fmt.Fprintln(process.Stderr, "idem: warning:", warning)
		}
		return describe(process.Stdout, c)
	})
	command := &cobra.Command{Use: "config", Short: "Work with the gateway's settings", Example: check.Example}
	command.AddCommand(check)
	return command
}

func describe(out io.Writer, c *config.Config) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "The configuration is valid.\n\nupstream\t%s\nlisten\t%s\nadmin\t%s\nstore\t%s\n\n",
		c.Upstream, c.Listen, cmp.Or(c.AdminListen, "off"), c.Store.Name)
	fmt.Fprintln(table, "ROUTE\tSTRATEGY\tSCOPE\tRETENTION\tON FAILURE")
	routes, defaults := c.AllRoutes(), idem.DefaultPolicy()
	for _, route := range append(routes[1:], routes[0]) {
		guard, match := route.Guard, cmp.Or(route.Match, "any other")
		if guard.Strategy == idemhttp.StrategyOff {
			fmt.Fprintf(table, "%s\toff\t-\t-\t-\n", match)
			continue
		}
		policy, scope := guard.EffectivePolicy(), cmp.Or(strings.Join(guard.ScopeFrom, " + "), "-")
		if guard.TrustsScope() {
			scope += " (trusted)"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", match, formatStrategy(route), scope,
			formatDuration(cmp.Or(policy.Retention, defaults.Retention)), cmp.Or(policy.OnFailure, defaults.OnFailure))
	}
	return table.Flush()
}

func formatStrategy(route *config.Route) string {
	guard := &route.Guard
	words := slices.Concat([]string{string(cmp.Or(guard.Strategy, idemhttp.StrategyKey)), string(guard.Webhook.Sender)}, guard.ID)
	switch {
	case guard.Required && httpsyntax.MethodOf(route.Match) == "":
		words = append(words, "(required for POST and PATCH)")
	case guard.Required:
		words = append(words, "(required)")
	case words[0] == string(idemhttp.StrategyKey):
		words = append(words, "(optional)")
	case guard.Webhook.VerifyUpstream:
		words = append(words, "(verified upstream)")
	}
	return strings.Join(slices.DeleteFunc(words, func(word string) bool { return word == "" }), " ")
}

func formatDuration(duration time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case duration == idem.Forever:
		return "forever"
	case duration > day && duration%day == 0:
		return fmt.Sprintf("%dd", duration/day)
	case duration%time.Hour == 0:
		return fmt.Sprintf("%dh", duration/time.Hour)
	}
	return duration.String()
}
