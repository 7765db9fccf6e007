//go:build unix

package testserver

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
)

// PostgresURL names a database, for the user "idem", who may do anything and needs no password.
func PostgresURL(address, database string) string {
	return "postgres://idem@" + address + "/" + database + "?sslmode=disable"
}

// ExecPostgres runs SQL on a connection of its own.
func ExecPostgres(ctx context.Context, url, sql string) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	_, err = conn.Exec(ctx, sql)
	return errors.Join(err, conn.Close(ctx))
}

func (s *Server) postgresAnswers(ctx context.Context) error {
	return ExecPostgres(ctx, PostgresURL(s.Address, "postgres"), "SELECT 1")
}

// Postgres starts PostgreSQL. Users other than "idem" need their password.
func Postgres(args ...string) (*Server, error) {
	s, err := prepare("postgres", true)
	if err != nil {
		return nil, err
	}
	if err := s.setUp(filepath.Join(filepath.Dir(s.program), "initdb"), "--pgdata", "data", "--username", "idem", "--no-sync", "--no-locale", "--encoding", "UTF8"); err != nil {
		return nil, err
	}
	rules := "host all idem 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
	if err := os.WriteFile(filepath.Join(s.Dir, "data", "pg_hba.conf"), []byte(rules), 0o600); err != nil {
		return nil, err
	}
	return s.launch(s.postgresAnswers, append([]string{"-D", "data", "-h", "127.0.0.1", "-p", s.Port(), "-k", ""}, args...)...)
}

// PgBouncer starts a pooler in transaction mode, with few connections to the server behind it.
func PgBouncer(postgres *Server) (*Server, error) {
	s, err := prepare("pgbouncer", true)
	if err != nil {
		return nil, err
	}
	config := fmt.Sprintf("[databases]\n* = host=127.0.0.1 port=%s user=idem\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %s\nunix_socket_dir =\n"+
		"auth_type = any\npool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1\nserver_idle_timeout = 2\nserver_login_retry = 1\n", postgres.Port(), s.Port())
	if err := os.WriteFile(filepath.Join(s.Dir, "pgbouncer.ini"), []byte(config), 0o644); err != nil {
		return nil, err
	}
	return s.launch(s.postgresAnswers, "pgbouncer.ini")
}

// MySQLDSN names a database, for the user "root", who needs no password.
func MySQLDSN(address, database string) string { return "root@tcp(" + address + ")/" + database }

// ExecMySQL runs SQL, which may be several statements, on a connection of its own.
func ExecMySQL(ctx context.Context, address, database, text string) error {
	config, err := mysql.ParseDSN(MySQLDSN(address, database) + "?multiStatements=true")
	if err != nil {
		return err
	}
	config.Logger = &mysql.NopLogger{}
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return err
	}
	db := sql.OpenDB(connector)
	_, err = db.ExecContext(ctx, text)
	return errors.Join(err, db.Close())
}

// MySQL starts mysqld, which is MySQL itself, or mariadbd.
func MySQL(program string, args ...string) (*Server, error) {
	s, err := prepare(program, false)
	if err != nil {
		return nil, err
	}
	// A server that starts deletes the temporary tables that it finds, also another server's.
	common := []string{"--no-defaults", "--datadir=" + filepath.Join(s.Dir, "data"), "--tmpdir=" + s.Dir}
	if os.Geteuid() == 0 {
		common = append(common, "--user=root")
	}
	if program == "mysqld" {
		args = append(args, "--mysqlx=OFF")
		err = s.setUp(s.program, append(common, "--initialize-insecure")...)
	} else {
		err = s.setUp("mariadb-install-db", append(common, "--auth-root-authentication-method=normal", "--skip-test-db")...)
	}
	if err != nil {
		return nil, err
	}
	answers := func(ctx context.Context) error { return ExecMySQL(ctx, s.Address, "", "DO 1") }
	return s.launch(answers, append(append(common, "--bind-address=127.0.0.1", "--port="+s.Port(), "--socket=socket"), args...)...)
}
