// Package cli implements the idem command and its subcommands.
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

// Process holds the arguments, the environment and the standard streams of a command. Tests pass their own.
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

// Run runs the command and returns its exit status: 0 for success, 1 for a failure and 2 for wrong usage.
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
	root.SetArgs(append([]string{}, process.Args...)) // never nil, for which cobra would use os.Args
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

// failure marks the error of a command that was called correctly, and gives exit status 1.
// Any other error, including cobra's own, counts as wrong usage and gives exit status 2.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// exitStatus is an error that ends the command with a given exit status. Its cause, if any, is printed.
type exitStatus struct {
	status int
	cause  error
}

func (e exitStatus) Error() string { return "exit status " + strconv.Itoa(e.status) }

// failing adapts run for cobra. It marks each error of run as a failure, except a bad flag or variable, which is wrong usage.
func failing(run func(*cobra.Command) error) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, _ []string) error {
		err := run(command)
		if setting, ok := errors.AsType[*config.Error](err); err == nil || ok && setting.IsUsage() {
			return err
		}
		return failure{err}
	}
}
