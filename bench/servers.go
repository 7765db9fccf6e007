//go:build unix

package main

import (
	"context"

	"github.com/idem/idem/internal/testkit/testserver"
)

// running is the one server that is up, so that no other's housekeeping takes the cores.
var running struct {
	name   string
	server *testserver.Server
}

func server(name string, start func() (*testserver.Server, error)) *testserver.Server {
	if running.name != name {
		stopServer()
		running.name, running.server = name, must(start())
	}
	return running.server
}

func stopServer() {
	if running.server != nil {
		running.server.Stop()
	}
	running.name, running.server = "", nil
}

func inRedis(round func(url string) float64) float64 {
	s := server("redis", func() (*testserver.Server, error) { return testserver.Redis("redis-server") })
	must(s.Command(context.Background(), "FLUSHALL"))
	return round("redis://" + s.Address)
}

// The SQL servers sync every commit, and have the memory to hold a million records.

func inPostgres(round func(url string) float64) float64 {
	s := server("postgres", func() (*testserver.Server, error) {
		return testserver.Postgres("-c", "shared_buffers=2GB", "-c", "max_wal_size=8GB", "-c", "min_wal_size=2GB")
	})
	url := testserver.PostgresURL(s.Address, "postgres")
	check(testserver.ExecPostgres(context.Background(), url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
	// Lets the server reuse its log files, as one that has been running does.
	check(testserver.ExecPostgres(context.Background(), url, "CHECKPOINT"))
	return round(url)
}

func inMySQL(program string, args ...string) place {
	return func(round func(url string) float64) float64 {
		s := server(program, func() (*testserver.Server, error) {
			return testserver.MySQL(program, append(args, "--innodb-buffer-pool-size=2G", "--skip-log-bin")...)
		})
		check(testserver.ExecMySQL(context.Background(), s.Address, "", "DROP DATABASE IF EXISTS bench; CREATE DATABASE bench"))
		return round("mysql://root@" + s.Address + "/bench")
	}
}

var (
	inOracleMySQL = inMySQL("mysqld", "--innodb-redo-log-capacity=2G")
	inMariaDB     = inMySQL("mariadbd", "--innodb-log-file-size=2G")
)
