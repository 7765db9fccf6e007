//go:build unix

package chaos_test

import (
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/idem/idem"
)

// at returns a call that is sent at the given second, and answered a millisecond later.
func at[Call any](second time.Duration, call Call) timed[Call] {
	return timed[Call]{span{second * time.Second, second*time.Second + time.Millisecond}, call}
}

func doubtfulAt[Call any](second time.Duration, call Call) timed[Call] {
	return timed[Call]{span{second * time.Second, never}, call}
}

func wantVerdicts[State comparable, Call any](t *testing.T, step model[State, Call], want porcupine.CheckResult, histories map[string][]timed[Call]) {
	t.Helper()
	for name, calls := range histories {
		if got := linearizable(step, calls); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

const modelLease = 10 * time.Second

func TestStoreModelTellsRightFromWrong(t *testing.T) {
	running := func(owner int) record { return record{state: idem.Running, owner: owner} }
	wins := func(owner, replace int) storeCall {
		return storeCall{method: "Claim", owner: owner, replace: replace, lease: modelLease, saw: running(owner)}
	}
	sees := func(r record) storeCall { return storeCall{method: "Get", saw: r} }
	unanswered := storeCall{method: "Claim", owner: 1, lease: modelLease}
	renews := storeCall{method: "Renew", owner: 1, lease: modelLease, accepted: true}
	finishes := storeCall{method: "Finish", owner: 1, finish: idem.Done, result: "r", accepted: true}
	bars := storeCall{method: "Finish", owner: 1, bar: true, accepted: true}
	wantVerdicts(t, stepStore, porcupine.Ok, map[string][]timed[storeCall]{
		"a takeover after the lease": {at(0, wins(1, 0)), at(11, wins(2, 1))},
		"a claim that arrives late":  {doubtfulAt(0, unanswered), at(1, sees(record{})), at(2, sees(running(1)))},
		"a claim that never arrives": {doubtfulAt(0, unanswered), at(1, wins(2, 0))},
	})
	wantVerdicts(t, stepStore, porcupine.Illegal, map[string][]timed[storeCall]{
		"two winners":                   {at(0, wins(1, 0)), at(1, wins(2, 0))},
		"a takeover of a renewed lease": {at(0, wins(1, 0)), at(9, renews), at(11, wins(2, 1))},
		"a renewal of a lapsed lease":   {at(0, wins(1, 0)), at(11, renews)},
		"a result that is lost":         {at(0, wins(1, 0)), at(1, finishes), at(2, sees(running(1)))},
		"a result after a takeover":     {at(0, wins(1, 0)), at(11, wins(2, 1)), at(12, finishes)},
		"a claim that comes and goes":   {doubtfulAt(0, unanswered), at(1, sees(running(1))), at(2, sees(record{}))},
		"a claim after its release":     {doubtfulAt(0, unanswered), at(1, bars), at(2, sees(running(1)))},
	})
}

func TestLockModelsTellRightFromWrong(t *testing.T) {
	gets := func(owner int, token int64) lockCall {
		return lockCall{method: "Acquire", owner: owner, lease: modelLease, held: token != 0, token: token}
	}
	releases := lockCall{method: "Release", owner: 1, held: true}
	wantVerdicts(t, stepLock, porcupine.Ok, map[string][]timed[lockCall]{
		"a grant after the lease":     {at(0, gets(1, 1)), at(11, gets(2, 2))},
		"a grant that nobody saw":     {doubtfulAt(0, gets(1, 0)), at(1, gets(2, 0))},
		"a release with a lost reply": {at(0, gets(1, 1)), doubtfulAt(1, lockCall{method: "Release", owner: 1}), at(2, gets(2, 2))},
	})
	wantVerdicts(t, stepLock, porcupine.Illegal, map[string][]timed[lockCall]{
		"two holders":                      {at(0, gets(1, 1)), at(1, gets(2, 2))},
		"two holders, by way of doubt":     {at(0, gets(1, 1)), doubtfulAt(1, gets(2, 0)), doubtfulAt(1, lockCall{method: "Release", owner: 2}), at(2, gets(3, 2))},
		"a token that repeats":             {at(0, gets(1, 1)), at(1, releases), at(2, gets(2, 1))},
		"a refusal of a lock that is free": {at(0, gets(1, 1)), at(1, releases), at(2, gets(2, 0))},
	})
	wantVerdicts(t, stepTurn, porcupine.Illegal, map[string][]timed[turn]{
		"two holders":        {at(0, turn{token: 1}), at(1, turn{token: 2}), at(2, turn{ends: true, token: 1})},
		"a token that falls": {at(0, turn{token: 2}), at(1, turn{ends: true, token: 2}), at(2, turn{token: 1})},
	})
}
