//go:build unix

package chaos_test

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/pgstore"
)

// A SQL store writes many rows in one statement, and then reads which of the writes were applied.
// Here a trigger plays a rival that takes each record over between the write and the read.
func TestWriteThatIsTakenOverAtOnceIsNotReportedAsRejected(t *testing.T) {
	const keys = 100
	server := postgres.start(t)
	store := testkit.Must(pgstore.Open(t.Context(), server.url(server.place), pgstore.Options{}))
	defer store.Close()
	claim := func(kind string, key, owner int) idem.Claim {
		name := fmt.Sprint(kind, key)
		return idem.Claim{Lease: idem.Lease{ID: idem.Identity{Key: name}.ID(), Owner: ownerOf(name, owner), For: time.Millisecond, Keep: kept}, Meta: []byte("meta")}
	}
	for key := range keys {
		testkit.Must(store.Claim(t.Context(), claim("taken", key, 1)))
	}
	server.execute(t, `CREATE FUNCTION take_over() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
		PERFORM pg_sleep(0.002);
		UPDATE idem_records SET owner = 'the rival, 16 B.' WHERE id = NEW.id;
		RETURN NULL; END $$`)
	server.execute(t, `CREATE TRIGGER rival AFTER INSERT OR UPDATE OF state ON idem_records FOR EACH ROW EXECUTE FUNCTION take_over()`)

	// Every second call must be rejected, so the number of changed rows cannot tell the store which calls succeeded.
	var calls sync.WaitGroup
	for key := range keys {
		calls.Go(func() {
			mine := claim([]string{"free", "taken"}[key%2], key, 2)
			if record, err := store.Claim(t.Context(), mine); key%2 == 0 && err == nil && record.Owner != mine.Owner {
				t.Errorf("claim %d made the record, and was told that it lost", key)
			}
		})
		calls.Go(func() {
			mine := claim("taken", key, 1+key%2*2)
			err := store.Finish(t.Context(), idem.Finish{ID: mine.ID, Owner: mine.Owner, State: idem.Unknown, Keep: kept})
			if key%2 == 0 && errors.Is(err, idem.ErrNotOwner) {
				t.Errorf("finish %d changed the record, and was told that it was not the owner", key)
			}
		})
	}
	calls.Wait()
}
