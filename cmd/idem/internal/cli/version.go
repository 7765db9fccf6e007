package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  idem version",
		Args:    cobra.NoArgs,
		RunE: failing(func(command *cobra.Command) error {
			_, err := fmt.Fprintln(command.OutOrStdout(), "idem", version())
			return err
		}),
	}
}

// release is the version of a release archive, which the linker sets. It is empty in other builds.
var release string

func version() string {
	module := "(devel)"
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		module = info.Main.Version
	}
	return fmt.Sprintf("%s %s %s/%s", cmp.Or(release, module), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
