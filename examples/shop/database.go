package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net"
	"net/url"
	"regexp"
	"strings"

	"github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/ncruces/go-sqlite3/driver"
)

// NAME is replaced with a type of text that is compared exactly. MySQL's usual text types ignore letter case.
var tables = []string{
	`CREATE TABLE IF NOT EXISTS skus (sku NAME PRIMARY KEY, stock BIGINT NOT NULL, price VARCHAR(40) NOT NULL, version BIGINT NOT NULL)`,
	`CREATE TABLE IF NOT EXISTS orders (id NAME PRIMARY KEY, sku NAME NOT NULL, quantity BIGINT NOT NULL, state VARCHAR(20) NOT NULL)`,
	`CREATE TABLE IF NOT EXISTS payments (transaction_id NAME PRIMARY KEY, order_id NAME NOT NULL UNIQUE)`,
}

var placeholder = regexp.MustCompile(`\$\d`)

// openDatabase connects and creates the tables. It also returns bind, which rewrites the
// placeholders $1, $2 and so on for this database. A query must use them in that order.
func openDatabase(ctx context.Context, address string) (pool *sql.DB, bind func(string) string, err error) {
	bind, name := func(query string) string { return placeholder.ReplaceAllString(query, "?") }, "TEXT"
	switch scheme, rest, _ := strings.Cut(address, ":"); scheme {
	case "sqlite":
		path := (&url.URL{Path: strings.TrimPrefix(rest, "//")}).EscapedPath()
		pool, err = sql.Open("sqlite3", "file:"+path+"?_pragma=busy_timeout(3000)&_pragma=journal_mode(wal)&_pragma=synchronous(full)")
	case "postgres", "postgresql":
		bind = func(query string) string { return query }
		pool, err = sql.Open("pgx", address)
	case "mysql":
		name = "VARBINARY(200)"
		pool, err = openMySQL(address)
	default:
		err = errors.New("--db must start with sqlite:, postgres:// or mysql://")
	}
	if err != nil {
		return nil, nil, err
	}
	pool.SetMaxOpenConns(16)
	pool.SetMaxIdleConns(16)
	for _, table := range tables {
		create := strings.ReplaceAll(table, "NAME", name)
		_, err = pool.ExecContext(ctx, create)
		if err != nil { // another instance may just have created it
			_, err = pool.ExecContext(ctx, create)
		}
		if err != nil {
			return nil, nil, errors.Join(err, pool.Close())
		}
	}
	return pool, bind, nil
}

func openMySQL(address string) (*sql.DB, error) {
	u, err := url.Parse(address)
	if err != nil {
		return nil, errors.New("--db is not a URL like mysql://USER:PASSWORD@HOST/DATABASE") // err itself would show the password
	}
	config := mysql.NewConfig()
	config.Net, config.Addr, config.DBName = "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "3306")), strings.TrimPrefix(u.Path, "/")
	config.User = u.User.Username()
	config.Passwd, _ = u.User.Password()
	return sql.Open("mysql", config.FormatDSN())
}
