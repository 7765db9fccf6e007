package sqlkit

import "log/slog"

// MySQLSyncing is how a MySQL or MariaDB server keeps its commits.
type MySQLSyncing struct{ flush, binlog, binlogSync, mariaDB int64 }

// MySQLSyncingColumns are read into [MySQLSyncing.Fields].
const MySQLSyncingColumns = `@@innodb_flush_log_at_trx_commit, @@log_bin + 0, @@sync_binlog, @@version LIKE '%MariaDB%'`

// Fields returns what a row is scanned into.
func (s *MySQLSyncing) Fields() []any { return []any{&s.flush, &s.binlog, &s.binlogSync, &s.mariaDB} }

// Warn logs what a crash of the server can lose.
func (s *MySQLSyncing) Warn(log *slog.Logger) {
	switch {
	case s.flush != 1 && s.flush != 3:
		log.Warn("the database does not sync its commits, so a crash can lose records and let their work run again", "innodb_flush_log_at_trx_commit", s.flush)
	case s.mariaDB == 1 && (s.binlog == 0 || s.binlogSync != 1): // MariaDB then shows a commit to other sessions before it is on the disk
		log.Warn("the database has no synced binary log, so a crash can lose a result that was just replayed: set log_bin and sync_binlog=1",
			"log_bin", s.binlog, "sync_binlog", s.binlogSync)
	}
}
