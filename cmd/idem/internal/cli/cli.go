// Package cli is the idem command.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
)

// Process is what a command has of its surroundings.
type Process struct {
	Args           []string // without the program's name
	Environment    []string
	Stdin          io.Reader
	Stdout, Stderr io.Writer
}

// Main runs the command for this process and returns its exit status. The first
// interrupt or SIGTERM asks it to stop, and a second ends it at once.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop)
	return Run(ctx, Process{Args: os.Args[1:], Environment: os.Environ(), Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr})
}

// Run returns 0 for success, 1 for a failure and 2 for wrong usage.
func Run(ctx context.Context, process Process) int {
	root := &cobra.Command{
		Use:   "idem",
		Short: "idem makes a repeated request harmless",
		Long: "idem makes a repeated request harmless. Put it in front of an API, and a request\n" +
			"with an Idempotency-Key header runs once, however often it is sent.",
		Example: "  idem demo\n" +
			"  idem serve --upstream http://127.0.0.1:3000",
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(demoCommand(), serveCommand(process), configCommand(process), keysCommand(process), checkCommand(process), lockCommand(process), migrateCommand(process), keygenCommand(process), versionCommand(), guardianCommand())
	root.Version = version()
	root.SetVersionTemplate("idem {{.Version}}\n")
	root.SetArgs(append([]string{}, process.Args...)) // nil would mean os.Args
	root.SetOut(process.Stdout)
	root.SetErr(process.Stderr)
	root.InitDefaultCompletionCmd()
	for _, command := range root.Commands() {
		if command.HasSubCommands() {
			command.Args, command.RunE = cobra.NoArgs, needsSubcommand
		}
	}

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[exitStatus](err); ok {
		if exit.cause != nil {
			fmt.Fprintln(process.Stderr, "idem:", exit.cause)
		}
		return exit.status
	}
	fmt.Fprintln(process.Stderr, "idem:", err)
	if _, failed := errors.AsType[failure](err); failed {
		return 1
	}
	fmt.Fprintf(process.Stderr, "Run '%s --help' for usage.\n", command.CommandPath())
	return 2
}

func needsSubcommand(command *cobra.Command, _ []string) error {
	return fmt.Errorf("%s needs a subcommand, such as %s", command.Name(), command.Commands()[0].Name())
}

// failure is an error of a command that was called correctly. All others,
// cobra's own among them, are wrong usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// exitStatus ends a command with a status of its own, and with a message if it has a cause.
type exitStatus struct {
	status int
	cause  error
}

func (e exitStatus) Error() string { return "exit status " + strconv.Itoa(e.status) }

func failing(run func(*cobra.Command) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		err := run(command)
		if setting, ok := errors.AsType[*config.Error](err); err == nil || ok && setting.IsUsage() {
			return err
		}
		return failure{err}
	}
}
