package cli

import (
	"io"
	"log/slog"
	"os"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/gateway"
)

func serveCommand(process Process) *cobra.Command {
	command := &cobra.Command{
		Use:   "serve --upstream URL",
		Short: "Run the gateway in front of an API",
		Long: "Run the gateway in front of an API. A POST, PATCH, PUT or DELETE with an\n" +
			"Idempotency-Key header is forwarded once, and its repeats get the stored response.\n" +
			"Everything else passes through.\n\n" +
			"Each flag is also a variable (--on-failure is IDEM_ON_FAILURE) and a field of the\n" +
			"config file (on_failure). A flag beats its variable, which beats the file.",
		Example: "  idem serve --upstream http://127.0.0.1:3000\n" +
			"  idem serve --upstream http://127.0.0.1:3000 --require-key --retention 7d\n" +
			"  idem serve --upstream http://api:3000 --listen :8080 --store redis://redis:6379\n" +
			"  idem serve --config idem.yaml",
		Args: cobra.NoArgs,
	}
	input := addSettings(command, process)
	command.RunE = failing(func(command *cobra.Command) error {
		c, err := config.Load(*input)
		if err == nil {
			err = c.LocateStores()
		}
		if err != nil {
			return err
		}
		// This sets Go's memory limit from the container's. Without one, the process runs with no limit.
		_, _ = memlimit.Set()
		g, err := gateway.Start(command.Context(), c, newLogger(c, process.Stderr))
		if err != nil {
			return err
		}
		return g.Run(command.Context())
	})
	return command
}

func newLogger(c *config.Config, out io.Writer) *slog.Logger {
	options := &slog.HandlerOptions{Level: c.LogLevel}
	if c.LogFormat == "text" || c.LogFormat == "" && isTerminal(out) {
		return slog.New(slog.NewTextHandler(out, options))
	}
	return slog.New(slog.NewJSONHandler(out, options))
}

func isTerminal(out io.Writer) bool {
	file, ok := out.(*os.File)
	if !ok {
		return false
	}
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice != 0
}
