package cli

import (
	"github.com/spf13/cobra"

	"github.com/idem/idem/internal/demo"
)

func demoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Show what repeated requests cost, without idem and with it",
		Long: "Start a small payment service and a gateway on free loopback ports, send both the\n" +
			"same repeated requests, and show the charges that the service counted. It needs no\n" +
			"set-up, and writes no file.",
		Example: "  idem demo",
		Args:    cobra.NoArgs,
		RunE:    failing(func(command *cobra.Command) error { return demo.Run(command.Context(), command.OutOrStdout()) }),
	}
}
