//go:build unix

package chaos_test

import (
	"testing"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/mysqlstore"
)

func TestMariaDBWithoutABinaryLogIsWarnedAbout(t *testing.T) {
	for warned, b := range map[bool]backend{true: mysqlLike("as installed", false, "mariadbd"), false: mariadb} {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			var log testkit.Log
			server := b.start(t)
			testkit.Check(testkit.Must(mysqlstore.Open(t.Context(), server.url(server.place), mysqlstore.Options{Logger: log.Logger()})).Close())
			if log.Has("sync_binlog") != warned {
				t.Errorf("want a warning: %v; the log has %q", warned, &log)
			}
		})
	}
}
