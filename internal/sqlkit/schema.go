package sqlkit

import (
	"fmt"
	"strings"
)

// Schema is a set of tables with the history of their definitions.
type Schema struct {
	Dialect Dialect
	// VersionTable holds the versions that have been reached, in its column version.
	VersionTable string
	// AdvisoryLock is the number of the lock that keeps two instances from migrating at once on PostgreSQL.
	// The lock ends with its transaction, so a connection pooler cannot leave it behind.
	AdvisoryLock int64
	// Steps lists the statements that take the tables from each version to the next. A released step never
	// changes. The first creates the VersionTable, and each ends by recording its version there.
	Steps [][]string
}

// Session runs SQL that has no values, on a pool or in a transaction.
type Session struct {
	Exec func(sql string) error
	// Number runs a query whose result is one number.
	Number func(sql string) (int, error)
}

// Transact runs body in a transaction, at the level read committed on PostgreSQL. On MySQL, where each
// definition commits by itself, it needs no transaction: there every statement must be safe to run twice.
type Transact func(body func(Session) error) error

// Script returns all the statements, for a SQL client.
func (s Schema) Script() string { return script(s.since(0)) }

func script(statements []string) string { return strings.Join(statements, ";\n\n") + ";\n" }

func (s Schema) since(version int) (statements []string) {
	for _, step := range s.Steps[max(version, 0):] {
		statements = append(statements, step...)
	}
	return statements
}

// Version returns the version of the tables, or 0 if they do not exist. It fails for one that this release does not know.
func (s Schema) Version(session Session) (int, error) {
	tables, err := session.Number(s.Dialect.tableExistsSQL(s.VersionTable))
	if err != nil || tables == 0 {
		return 0, err
	}
	version, err := session.Number(`SELECT coalesce(max(version), 0) FROM ` + s.VersionTable)
	if err == nil && version > len(s.Steps) {
		err = fmt.Errorf("its schema has version %d, and this release of idem knows only up to %d: upgrade idem", version, len(s.Steps))
	}
	return version, err
}

// Migrate brings the tables up to date. If they already are it only reads, so that an
// application which may not create tables can still start.
func (s Schema) Migrate(pool Session, transact Transact) error {
	version, err := s.Version(pool)
	if err != nil || version == len(s.Steps) {
		return err
	}
	return s.exclusively(transact, func(session Session) error {
		version, err := s.Version(session) // another instance may have been quicker
		if err != nil {
			return err
		}
		return session.execAll(s.since(version))
	})
}

// CreateLocks creates the table of locks, while no other instance changes the schema.
func (s Schema) CreateLocks(transact Transact, locks LockSchema) error {
	return s.exclusively(transact, func(session Session) error { return session.execAll(locks) })
}

func (s Schema) exclusively(transact Transact, body func(Session) error) error {
	return transact(func(session Session) error {
		if s.Dialect == PostgreSQL {
			err := session.Exec(fmt.Sprintf(`SELECT pg_advisory_xact_lock(%d)`, s.AdvisoryLock))
			if err != nil {
				return err
			}
		}
		return body(session)
	})
}

func (s Session) execAll(statements []string) error {
	for _, statement := range statements {
		if err := s.Exec(statement); err != nil {
			return err
		}
	}
	return nil
}

// NoDDL adds the remedy to the error of a store whose user may not create tables.
func NoDDL(err error) error {
	return fmt.Errorf("%w: create the tables as a user who may, with idem migrate or the SQL of idem migrate --print, and grant this user access to them", err)
}
