package zklock_test

import (
	"strings"
	"testing"

	"github.com/idem/idem/lock/zklock"
)

func TestBadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"redis://app:hunter2@127.0.0.1:1":          "must be zk://",
		"zk://app:hunter2@127.0.0.1:1/a?timeout=1": "no options",
		"zk://app:hunter2@127.0.0.1:port":          "port",
	} {
		_, err := zklock.Open(t.Context(), url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s gave %v, want %q", url, err, want)
		}
	}
}
