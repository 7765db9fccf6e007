package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/job"
	"github.com/idem/idem/lock"
)

// The statuses that shells and sysexits.h give these cases.
const (
	statusBusy          = 75
	statusNotExecutable = 126
	statusNotFound      = 127
)

func lockCommand(process Process) *cobra.Command {
	command := &cobra.Command{
		Use:   "lock NAME --store URL [--wait D] [--lease D] [--hold D] -- COMMAND",
		Short: "Run a command while holding a lock",
		Long: "Run a command while holding a lock, so that one copy runs at a time across all hosts\n" +
			"that share the store. The command finds its fencing token in IDEM_FENCING_TOKEN.\n\n" +
			"Signals are passed on. If the lock is lost, the command and the processes that it has\n" +
			"started are killed. Processes that are still running 5s after the command has ended\n" +
			"are stopped, and then the lock is freed.\n\n" +
			"For a cron job, add --hold. Without it, a job that ends quickly frees the lock before\n" +
			"the next host tries it, and so runs on that host too.\n\n" +
			"The exit status is the command's; 75 if the lock is busy; and 1 if the store fails\n" +
			"or the lock is lost.",
		Example: "  idem lock nightly-report --store redis://redis:6379 --hold 10m -- ./report.sh\n" +
			"  idem lock deploy --store postgres://ops@db/ops --wait 10m -- make deploy",
		DisableFlagsInUseLine: true,
		Args: func(command *cobra.Command, args []string) error {
			if command.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("give one name, then --, then the command: idem lock NAME --store URL -- COMMAND")
			}
			if strings.TrimSpace(args[0]) == "" {
				return errors.New("the lock's name is empty: name what it guards, such as nightly-report")
			}
			return nil
		},
	}
	input := addSettings(command, process, "store", "wait", "lease", "namespace")
	command.Flag("store").Usage = "where the lock is kept: sqlite:PATH, redis://, postgres://, mysql:// or zk://"
	command.Flag("wait").Usage = "how long to wait for the lock (default 0)"
	command.Flag("lease").Usage = "how soon the lock is free if this process dies (default 30s)"
	var hold time.Duration
	command.Flags().Func("hold", "keep the lock for this `duration` after it is granted, even if the command ends sooner", func(text string) (err error) {
		hold, err = parseHold(text)
		return err
	})
	command.RunE = failing(func(command *cobra.Command) error {
		args := command.Flags().Args()
		input.LockName = args[0]
		signals := job.CatchSignals()
		defer signals.Release()
		if command.Context().Err() != nil { // a signal came before CatchSignals
			return errors.New("interrupted, and the command was not run")
		}
		// Until the command runs, any signal ends this process. Afterwards it is the command's.
		ctx, stopWaiting := signals.Interrupt(context.WithoutCancel(command.Context()))
		defer stopWaiting()
		err := withLocker(ctx, *input, process, func(locker *lock.Locker) error {
			return runLocked(ctx, locker.With(lock.Policy{Hold: hold}), args[0], func(held *lock.Lock) (int, error) {
				status := stopWaiting()
				if status != 0 {
					return status, nil
				}
				cmd := exec.CommandContext(context.WithoutCancel(ctx), args[1], args[2:]...)
				cmd.Stdin, cmd.Stdout, cmd.Stderr = process.Stdin, process.Stdout, process.Stderr
				cmd.Env = append(slices.Clip(process.Environment), "IDEM_FENCING_TOKEN="+strconv.FormatInt(held.Token(), 10))
				return job.Run(cmd, signals, held)
			})
		})
		status := stopWaiting()
		if status != 0 {
			err = exitStatus{status: status}
		}
		if exit, ok := errors.AsType[exitStatus](err); ok {
			job.PassOnInterrupt(exit.status)
		}
		return err
	})
	return command
}

// parseHold accepts 0 for no hold, as --wait does for no wait.
func parseHold(text string) (time.Duration, error) {
	if hold, err := time.ParseDuration(text); err == nil && hold == 0 {
		return 0, nil
	}
	hold, err := config.ParseDuration(text)
	if err != nil {
		return 0, err
	}
	return hold, lock.Policy{Hold: hold}.Validate()
}

func withLocker(ctx context.Context, input config.Input, process Process, use func(*lock.Locker) error) error {
	url, options, err := config.LoadLocks(input)
	if err != nil {
		return err
	}
	if url.Volatile {
		fmt.Fprintln(process.Stderr, "idem: warning: a lock in memory keeps no other process out")
	}
	// Cron mails whatever is printed, and every failure that matters is this command's error.
	options.Logger = slog.New(slog.DiscardHandler)
	backend, err := url.OpenLocks(ctx, options.Logger)
	if err != nil {
		return err
	}
	defer backend.Close()
	locker, err := lock.New(backend, options)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = locker.Shutdown(ctx) // a lock that could not be released expires with its lease
	}()
	return use(locker)
}

func runLocked(ctx context.Context, locker *lock.Locker, name string, run func(*lock.Lock) (int, error)) error {
	var status int
	held, err := locker.Lock(ctx, name)
	if err == nil {
		status, err = run(held)
		err = errors.Join(err, held.Unlock())
	}
	refusal, refused := errors.AsType[*idem.Error](err)
	switch {
	case errors.Is(err, idem.ErrLockBusy):
		return exitStatus{statusBusy, fmt.Errorf("the lock %q is busy, and the command was not run", name)}
	case refused:
		return fmt.Errorf("the lock %q could not be taken, and the command was not run: %w", name, refusal.Err)
	case errors.Is(err, lock.ErrLost):
		return fmt.Errorf("the command did not finish under the lock %q: %w", name, err)
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return exitStatus{statusNotFound, err}
	case err != nil:
		return exitStatus{statusNotExecutable, err}
	}
	return exitStatus{status: status}
}

// guardianCommand is how idem lock starts the process that guards its command.
func guardianCommand() *cobra.Command {
	return &cobra.Command{Use: job.GuardianCommand, Hidden: true, Args: cobra.ExactArgs(1), RunE: func(_ *cobra.Command, args []string) error {
		return job.Guard(args[0])
	}}
}
