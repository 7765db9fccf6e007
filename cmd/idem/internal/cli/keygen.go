package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/idem/idem/keygen"
)

var keyKinds = []string{"uuid", "compact", "business", "hash", "sequence"}

type keygenFlags struct {
	kind     string
	v7       bool
	count    uint64
	sequence keygen.SequenceOptions
}

func keygenCommand(process Process) *cobra.Command {
	command := &cobra.Command{
		Use:   "keygen [--kind KIND] [TEXT...]",
		Short: "Make idempotency keys",
		Long: "Make a key for one operation, to be sent with each of its retries.\n\n" +
			"  uuid             a random UUID; right unless you have a reason for another\n" +
			"  compact          the same without dashes\n" +
			"  business ID      the id, the time and random letters\n" +
			"  hash PART...     the same key for the same parts, also after a crash\n" +
			"  sequence PREFIX  a rising number, which anyone can guess; needs --start or --state",
		Example: "  idem keygen\n" +
			"  idem keygen --kind hash refund order-42 1\n" +
			"  idem keygen --kind sequence till-7- --state till.seq",
	}
	var given keygenFlags
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringVar(&given.kind, "kind", "uuid", "the `kind` of key")
	flags.BoolVar(&given.v7, "v7", false, "make a UUID that sorts by time")
	flags.Uint64VarP(&given.count, "count", "n", 1, "the `number` of keys")
	flags.Uint64Var(&given.sequence.Start, "start", 0, "a sequence's first `number`")
	flags.StringVar(&given.sequence.StateFile, "state", "", "the `file` in which a sequence keeps its place")
	_ = command.RegisterFlagCompletionFunc("kind", cobra.FixedCompletions(keyKinds, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
	command.RunE = func(command *cobra.Command, args []string) error {
		given.kind = strings.ToLower(given.kind)
		if err := given.check(args); err != nil {
			return err
		}
		next, err := given.generator(args)
		out := bufio.NewWriter(process.Stdout)
		for n := uint64(0); n < given.count && err == nil; n++ {
			var key string
			key, err = next()
			if err == nil {
				_, err = fmt.Fprintln(out, key)
			}
			err = errors.Join(err, command.Context().Err())
		}
		err = errors.Join(err, out.Flush())
		if _, onDisk := errors.AsType[*fs.PathError](err); onDisk || command.Context().Err() != nil && err != nil {
			return failure{err}
		}
		return err
	}
	return command
}

func (f *keygenFlags) check(args []string) error {
	takes := map[string]string{"business": "an id, such as order-42", "sequence": "a prefix, such as till-7-"}[f.kind]
	switch {
	case !slices.Contains(keyKinds, f.kind):
		return fmt.Errorf("--kind: %q is not one of: %s", f.kind, strings.Join(keyKinds, ", "))
	case takes != "" && len(args) != 1:
		return fmt.Errorf("--kind %s takes one argument: %s", f.kind, takes)
	case takes == "" && f.kind != "hash" && len(args) > 0:
		return fmt.Errorf("--kind %s takes no argument", f.kind)
	case f.v7 && f.kind != "uuid":
		return errors.New("--v7 goes with --kind uuid")
	case f.sequence != keygen.SequenceOptions{} && f.kind != "sequence":
		return errors.New("--start and --state go with --kind sequence")
	case f.count == 0 || f.count > 1 && f.kind == "hash":
		return errors.New("--count must be positive, and 1 for a hash, which is always the same")
	}
	return nil
}

func (f *keygenFlags) generator(args []string) (func() (string, error), error) {
	random := keygen.UUID
	switch {
	case f.kind == "business":
		return func() (string, error) { return keygen.Business(args[0]) }, nil
	case f.kind == "hash":
		return func() (string, error) { return keygen.Hash(args...) }, nil
	case f.kind == "sequence":
		f.sequence.Prefix, f.sequence.Reserve = args[0], f.count
		sequence, err := keygen.NewSequence(f.sequence)
		return sequence.Next, err
	case f.kind == "compact":
		random = keygen.Compact
	case f.v7:
		random = keygen.UUIDv7
	}
	return func() (string, error) { return random(), nil }, nil
}
