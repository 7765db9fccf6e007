//go:build unix

package chaos_test

import (
	"flag"
	"fmt"
	"hash/fnv"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	seed = flag.Uint64("chaos.seed", rand.Uint64(), "chooses the faults and the requests")
	size = flag.Float64("chaos.size", 0, "1 for the long run, or a part of it, such as 0.05; 0 for the short run")
)

// longRun is what a run of size 1 must reach, over all workloads and stores.
var longRun = quota{operations: 1_000_000, faults: 1_000}

// quota is the least that a trial must do. A trial also has each kind of fault at least once.
type quota struct{ operations, faults int }

func (q quota) times(factor float64) quota {
	return quota{int(math.Ceil(float64(q.operations) * factor)), int(math.Ceil(float64(q.faults) * factor))}
}

// workload is one way of using idem, together with its checks.
type workload struct {
	name string
	// short and long are the quotas for each store, in the short run and in the long run.
	short, long quota
	// suits says on which stores the workload runs.
	suits func(backend) bool
	run   func(*trial)
}

func keepsRecords(b backend) bool { return !b.onlyLocks }

func always(backend) bool { return true }

// inShortRunOnlyOn suits all stores that keep records in the long run, and only one of them in the short run.
// It is for workloads that test the engine more than the store, and keeps the short run quick.
func inShortRunOnlyOn(chosen backend) func(backend) bool {
	return func(b backend) bool { return b.name == chosen.name || *size > 0 && keepsRecords(b) }
}

var workloads = []workload{
	{"gateway", quota{2000, 12}, quota{100_000, 60}, keepsRecords, testGateways},
	{"rerun", quota{1500, 12}, quota{6_000, 24}, inShortRunOnlyOn(redis), testRerun},
	{"routelock", quota{1000, 12}, quota{4_000, 24}, inShortRunOnlyOn(sqlite), testRouteLocks},
	{"steps", quota{1500, 12}, quota{4_000, 24}, inShortRunOnlyOn(postgres), testSteps},
	{"sql", quota{600, 9}, quota{10_000, 27}, func(b backend) bool { return b.driver != "" }, testTransactions},
	{"store", quota{2000, 4}, quota{56_000, 24}, keepsRecords, testStore},
	{"lockbackend", quota{1000, 4}, quota{16_000, 16}, always, testLockBackend},
	{"locker", quota{200, 4}, quota{3_000, 16}, always, testLocker},
}

func TestUnderFaults(t *testing.T) {
	fmt.Printf("chaos: -chaos.seed=%d -chaos.size=%v\n", *seed, *size)
	began, programs := time.Now(), buildPrograms(t)
	var operations, faults tally
	var stores sync.WaitGroup
	for _, b := range backends {
		if b.onlyLongRun && *size == 0 {
			continue
		}
		// All stores run at once, whatever -parallel says, because a trial spends much of its time waiting for faults to end.
		stores.Go(func() {
			t.Run(b.name, func(t *testing.T) {
				store := b.start(t)
				for _, w := range workloads {
					if !w.suits(b) {
						continue
					}
					t.Run(w.name, func(t *testing.T) {
						trial := newTrial(t, store, programs, w.quota())
						w.run(trial)
						trial.report()
						operations.add(w.name, int(trial.operations.Load()))
						faults.addAll(&trial.faults)
					})
				}
			})
		})
	}
	stores.Wait()
	fmt.Printf("chaos: in all, in %v\n  operations: %v\n  faults: %v\n", time.Since(began).Round(time.Second), &operations, &faults)
	if want := longRun.times(*size); operations.total() < want.operations || faults.total() < want.faults {
		t.Errorf("the run fell short of %d operations and %d faults", want.operations, want.faults)
	}
}

func (w workload) quota() quota {
	long := w.long.times(*size)
	return quota{max(w.short.operations, long.operations), max(w.short.faults, long.faults)}
}

// newRandom returns a generator whose numbers depend only on the seed and the name.
func newRandom(name ...string) *rand.Rand {
	hash := fnv.New64a()
	fmt.Fprint(hash, strings.Join(name, "/"))
	return rand.New(rand.NewPCG(*seed, hash.Sum64()))
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

var epoch = time.Now()

// now returns the time since the tests began. All histories use this clock.
func now() time.Duration { return time.Since(epoch) }

// await polls until the condition holds, and may be called from any goroutine.
// Its time limit is so long that only a test that is stuck reaches it.
func await(what string, condition func() bool) error {
	for limit := now() + 3*time.Minute; !condition(); time.Sleep(5 * time.Millisecond) {
		if now() > limit {
			return fmt.Errorf("gave up waiting for %s", what)
		}
	}
	return nil
}
