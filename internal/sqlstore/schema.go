package sqlstore

import (
	"fmt"
	"strings"
)

// Schema lists the statements that take the tables from each version to the
// next. Released steps never change. The first creates idem_schema, and each
// ends by recording its version there.
type Schema [][]string

// Since returns the statements that bring tables of this version up to date.
// It refuses a version that this release does not know.
func (s Schema) Since(version int) (statements []string, err error) {
	if version > len(s) {
		return nil, fmt.Errorf("its schema has version %d, and this release of idem knows only up to %d: upgrade idem", version, len(s))
	}
	for _, step := range s[max(version, 0):] {
		statements = append(statements, step...)
	}
	return statements, nil
}

// Script returns all the statements, for a SQL client.
func (s Schema) Script() string {
	statements, _ := s.Since(0) // fails only for a later version
	return strings.Join(statements, ";\n\n") + ";\n"
}

// VersionQuery reads the version of tables that exist.
const VersionQuery = `SELECT coalesce(max(version), 0) FROM idem_schema`

// Migrate runs no DDL if the tables are up to date, so an application that may
// not can still start. Otherwise it calls exclusively, which must keep other
// instances out of its function, or make that harmless.
func (s Schema) Migrate(version func() (int, error), exclusively func(func() error) error, exec func(string) error) error {
	pending := func() ([]string, error) {
		found, err := version()
		if err != nil {
			return nil, err
		}
		return s.Since(found)
	}
	if statements, err := pending(); len(statements) == 0 {
		return err
	}
	return exclusively(func() error {
		statements, err := pending() // another instance may have been quicker
		for i := 0; err == nil && i < len(statements); i++ {
			err = exec(statements[i])
		}
		return err
	})
}

// NoDDL adds the remedy to the error of a user who may not create tables.
func NoDDL(err error) error {
	return fmt.Errorf("%w: create the tables as a user who may, with idem migrate or the SQL of idem migrate --print, and grant this user access to them", err)
}

// SweepStep is how many rows are deleted at a time. It is small, since requests wait behind it.
const SweepStep = 200
