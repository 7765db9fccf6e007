package cli

import (
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/lock"
)

func migrateCommand(process Process) *cobra.Command {
	command := &cobra.Command{
		Use:   "migrate --store URL",
		Short: "Create or update a store's tables ahead of time",
		Long: "Create or update a store's tables. A gateway or a library does this itself when it\n" +
			"starts, so this is for applications whose database user may not run DDL. It is safe\n" +
			"to run again, and from several places at once.",
		Example: "  idem migrate --store postgres://admin@db/shop\n" +
			"  idem migrate --store mysql:// --print > idem.sql",
		Args: cobra.NoArgs,
	}
	input := addSettings(command, process, "store")
	command.Flag("store").Usage = "the store, as for idem serve"
	printOnly := command.Flags().Bool("print", false, "print the SQL, and connect to nothing")
	command.RunE = failing(func(command *cobra.Command) error {
		url, err := config.LoadStore(*input)
		if err != nil {
			return err
		}
		if *printOnly {
			if url.Schema == "" {
				fmt.Fprintf(process.Stderr, "%s has no tables.\n", url.Name)
			}
			_, err := io.WriteString(process.Stdout, url.Schema)
			return err
		}
		store, err := url.Open(command.Context(), slog.New(slog.NewTextHandler(process.Stderr, nil)))
		if err != nil {
			return err
		}
		locker, _ := lock.New(store, lock.Options{Logger: slog.New(slog.DiscardHandler)}) // the options are valid
		if url.Schema != "" {
			// Ready creates the table of locks, which opening the store does not.
			if err := locker.Ready(command.Context()); err != nil {
				return errors.Join(err, store.Close())
			}
		}
		fmt.Fprintf(process.Stdout, "%s is up to date.\n", url.Name)
		return store.Close()
	})
	return command
}
