//go:build unix

package stores_test

import (
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/store/storetest"
)

func TestSuite(t *testing.T) {
	for _, b := range everyBackend {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			running(t, b.start)
			storetest.Run(t, func(t *testing.T) (first, second idem.Store) {
				url := b.database(t).url
				return open(t, url), open(t, url)
			})
		})
	}
}
