package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/demo"
	"github.com/idem/idem/internal/httpsyntax"
)

func demoCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "demo",
		Short: "Show what repeated requests cost, without idem and with it",
		Long: "Start a small payment service and a gateway on free loopback ports, send both the\n" +
			"same repeated requests, and show the charges that the service counted. It needs no\n" +
			"set-up, and writes no file.\n\n" +
			"With --ui it goes on to serve the dashboard, with live traffic, until Ctrl-C.",
		Example: "  idem demo\n" +
			"  idem demo --ui",
		Args: cobra.NoArgs,
	}
	ui := command.Flags().Bool("ui", false, "then serve the dashboard, with live traffic")
	address := command.Flags().String("admin-listen", "127.0.0.1:0", "the dashboard's loopback `address`; port 0 is a free one")
	command.PreRunE = func(*cobra.Command, []string) error {
		if !*ui && command.Flags().Changed("admin-listen") {
			return errors.New("--admin-listen goes with --ui")
		}
		if !httpsyntax.IsLoopback(*address) {
			return fmt.Errorf("--admin-listen: %q is not a loopback address, such as 127.0.0.1:8081", *address)
		}
		return nil
	}
	command.RunE = failing(func(command *cobra.Command) error {
		if *ui {
			return demo.RunWithDashboard(command.Context(), command.OutOrStdout(), *address)
		}
		return demo.Run(command.Context(), command.OutOrStdout())
	})
	return command
}
