//go:build unix

package stores_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

func listUnfinished(t *testing.T, store idem.Store) (got []string) {
	t.Helper()
	for query := (idem.Query{Unfinished: true, Limit: 7}); ; {
		page := testkit.Must(store.List(t.Context(), query))
		for _, record := range page.Records {
			got = append(got, record.ID.String())
		}
		if query.After = page.Next; page.Next == "" {
			return slices.Sorted(slices.Values(got))
		}
	}
}

func wantUnfinished(t *testing.T, store idem.Store, want []string) {
	t.Helper()
	if got := listUnfinished(t, store); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Fatalf("%d records are listed, want %d", len(got), len(want))
	}
}

// leaveRecords takes records through each kind of life, and returns those that end unfinished.
func leaveRecords(t *testing.T, store idem.Store) (unfinished []string) {
	t.Helper()
	for i := range 120 {
		claim, rival := newClaim(fmt.Sprint(i)), newClaim(fmt.Sprint(i))
		testkit.Must(store.Claim(t.Context(), claim))
		testkit.Must(store.Claim(t.Context(), claim))
		testkit.Must(store.Claim(t.Context(), newClaim(fmt.Sprint(i))))
		finish := finishOf(claim, []idem.State{idem.Running, idem.Done, idem.Absent, idem.Absent, idem.Unknown, idem.Unknown}[i%6], "")
		if finish.State != idem.Running {
			testkit.Check(store.Finish(t.Context(), finish))
		}
		if i%6 == 5 {
			rival.Replace = claim.Owner
		}
		if i%6 == 3 || i%6 == 5 {
			testkit.Must(store.Claim(t.Context(), rival))
		}
		if i%6 != 1 && i%6 != 2 {
			unfinished = append(unfinished, claim.ID.String())
		}
	}
	return unfinished
}

func TestRedisListsUnfinishedRecordsFromAnIndexThatItMends(t *testing.T) {
	for scheme, start := range map[string]starter{"redis": redisWith("redis-server"), "redis+cluster": testserver.RedisCluster} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			server := own(t, start)
			url, ctx := scheme+"://"+server.Address, t.Context()
			client := redisClient(t, database{server: server})
			indexKeys := func() (keys []string, entries int) {
				for _, node := range client.Nodes() {
					for _, key := range testkit.Must(node.Do(ctx, node.B().Keys().Pattern("idem:open*").Build()).AsStrSlice()) {
						size, _ := node.Do(ctx, node.B().Scard().Key(key).Build()).AsInt64() // the mark is no set
						keys, entries = append(keys, key), entries+int(size)
					}
				}
				return keys, entries
			}
			wantIndexed := func(store idem.Store, want []string) {
				t.Helper()
				testkit.Eventually(t, "an index of just those records", func() bool {
					keys, entries := indexKeys()
					return slices.Contains(keys, "idem:open:whole") && entries == len(want)
				})
				for _, node := range client.Nodes() {
					testkit.Check(node.Do(ctx, node.B().ConfigResetstat().Build()).Error())
				}
				wantUnfinished(t, store, want)
				for _, node := range client.Nodes() {
					if strings.Contains(testkit.Must(node.Do(ctx, node.B().Info().Section("commandstats").Build()).ToString()), "cmdstat_scan") {
						t.Error("the listing went through all keys")
					}
				}
			}
			first := open(t, url)
			want := leaveRecords(t, first)
			wantIndexed(first, want)

			// So a store looks that has no index yet, and one whose daily audit is due.
			for _, markLeft := range []time.Duration{0, time.Hour} {
				keys, _ := indexKeys()
				for _, key := range keys {
					testkit.Check(client.Do(ctx, client.B().Del().Key(key).Build()).Error())
				}
				second := open(t, url)
				if markLeft == 0 {
					wantUnfinished(t, second, want)
				} else {
					testkit.Check(client.Do(ctx, client.B().Set().Key("idem:open:whole").Value("").Px(markLeft).Build()).Error())
					testkit.Must(second.List(ctx, idem.Query{Unfinished: true, Limit: 1}))
				}
				testkit.Eventually(t, "the audit", func() bool {
					left := testkit.Must(client.Do(ctx, client.B().Ttl().Key("idem:open:whole").Build()).AsInt64())
					return time.Duration(left)*time.Second > map[bool]time.Duration{true: 24 * time.Hour, false: 47 * time.Hour}[markLeft == 0]
				})
				wantIndexed(second, want)
			}
		})
	}
}
