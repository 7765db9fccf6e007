//go:build unix

package stores_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
)

// shop is the example program, which can be killed and started again.
type shop struct {
	*testing.T
	program, db string
	process     atomic.Pointer[testkit.Process]
}

func onEachShop(t *testing.T, test func(*shop)) {
	t.Helper()
	program := testkit.Build(t, "../../examples/shop")
	onEach(t, txBackends, func(t *testing.T, db database) {
		s := &shop{T: t, program: program, db: db.url}
		s.start()
		test(s)
	})
}

func (s *shop) start() {
	s.process.Store(testkit.Launch(s.T, exec.CommandContext(s.Context(), s.program, "--listen", "127.0.0.1:0", "--db", s.db)))
}

func (s *shop) send(method, path, body string, headers ...string) testkit.Answer {
	return testkit.Send(testkit.Client(), testkit.NewRequest(s.Context(), method, s.process.Load().URL+path, body, headers...))
}

func (s *shop) stock() int {
	var sku struct{ Stock int }
	testkit.Check(json.Unmarshal([]byte(s.send("GET", "/skus/tea", "").WantFresh(s, 200).Body), &sku))
	return sku.Stock
}

func TestShopAnswersAsItsTableSays(t *testing.T) {
	onEachShop(t, func(s *shop) {
		first := s.send("POST", "/skus/tea/restock", `{"quantity":5}`, "Idempotency-Key: 1").WantFresh(s, 200)
		s.send("POST", "/skus/tea/restock", `{"quantity":5}`, "Idempotency-Key: 1").WantReplayOf(s, first)
		s.send("POST", "/skus/tea/restock", `{"quantity":5}`).WantRefusal(s, 400, "key-missing", false)
		const a, b = `{"order_id":"A","sku":"tea","quantity":3}`, `{"order_id":7,"sku":"tea","quantity":2}`
		for _, step := range []struct {
			method, path, body string
			status             int
			text               string
		}{
			{"GET", "/skus/tea", "", 200, `{"stock":5,"price":0,"version":1}`},
			{"GET", "/skus/Tea", "", 404, ""},
			{"PUT", "/skus/tea/price", `{"price":19.90,"version":1}`, 200, `"price":19.90,"version":2`},
			{"PUT", "/skus/tea/price", `{"price":1,"version":1}`, 409, "version 2"},
			{"PUT", "/skus/tea/price", `{"price":1}`, 400, "version"},
			{"PUT", "/skus/pot/price", `{"price":1,"version":1}`, 404, ""},
			{"POST", "/orders", a, 201, `"state":"created"`},
			{"POST", "/orders", `{"order_id":7,"sku":"tea","quantity":3}`, 409, "sold out"},
			{"POST", "/orders", "\ufeff" + b + "\r\n", 201, ""},
			{"POST", "/orders", a, 200, `"order_id":"A"`},
			{"POST", "/orders", `{"order_id":"A","sku":"tea","quantity":1}`, 422, "different order"},
			{"POST", "/orders", `{"order_id":"C","sku":"pot","quantity":1}`, 404, ""},
			{"POST", "/orders", `{"order_id":"C","sku":"tea","quantity":-1}`, 400, "quantity"},
			{"POST", "/orders", `{"sku":"tea","quantity":1}`, 400, "order_id"},
			{"POST", "/orders/A/pay", `{"transaction_id":"T"}`, 200, ""},
			{"POST", "/orders/A/pay", `{"transaction_id":"T"}`, 200, `"state":"paid"`},
			{"POST", "/orders/A/pay", `{"transaction_id":"U"}`, 409, "another transaction"},
			{"POST", "/orders/7/pay", `{"transaction_id":"T"}`, 409, "another order"},
			{"POST", "/orders/A/cancel", "", 409, "paid"},
			{"POST", "/orders/7/cancel", "", 200, ""},
			{"POST", "/orders/7/cancel", "", 200, ""},
			{"POST", "/orders/7/pay", `{"transaction_id":"U"}`, 409, "cancelled"},
			{"GET", "/orders/7", "", 200, `"state":"cancelled","history":["created","cancelled"]`},
			{"POST", "/orders/C/cancel", "", 404, ""},
			{"GET", "/skus/tea", "", 200, `"stock":2,`},
		} {
			s.send(step.method, step.path, step.body).WantFresh(s, step.status).WantText(s, step.text)
		}
	})
}

func TestShopThatIsKilledAgainAndAgainCountsExactly(t *testing.T) {
	onEachShop(t, func(s *shop) {
		var operations, retries, replays atomic.Int64
		var stop atomic.Bool
		// until sends a request until it has its answer. Nothing but a dead process or a passing refusal may come first.
		until := func(path, body string, headers ...string) {
			for ; s.Context().Err() == nil && !s.Failed(); time.Sleep(5 * time.Millisecond) {
				got := s.send("POST", path, body, headers...)
				if got.Replayed() {
					replays.Add(1)
				}
				if got.Err == nil && got.Status/100 == 2 {
					return
				} else if retries.Add(1); got.Err == nil && got.Status != 503 && got.Code() != "in-progress" {
					s.Errorf("%s got %d %s", path, got.Status, got.Body)
				}
			}
		}
		var clients sync.WaitGroup
		for range 12 {
			clients.Go(func() {
				for !stop.Load() && !s.Failed() {
					n := operations.Add(1)
					var twice sync.WaitGroup
					for range 1 + n%2 {
						twice.Go(func() {
							until("/skus/tea/restock", `{"quantity":4}`, fmt.Sprint("Idempotency-Key: ", n))
							until("/orders", fmt.Sprintf(`{"order_id":"kept-%d","sku":"tea","quantity":3}`, n))
							until(fmt.Sprintf("/orders/kept-%d/pay", n), fmt.Sprintf(`{"transaction_id":%d}`, n))
						})
					}
					twice.Wait()
					until("/orders", fmt.Sprintf(`{"order_id":"returned-%d","sku":"tea","quantity":1}`, n))
					until(fmt.Sprintf("/orders/returned-%d/cancel", n), "")
				}
			})
		}
		const kills = 15
		for kill := range int64(kills) {
			testkit.Eventually(s, "load", func() bool { return operations.Load() > 12+8*kill || s.Failed() })
			s.process.Load().Kill()
			s.start()
		}
		stop.Store(true)
		clients.Wait()
		s.Logf("%d kills, %d rounds of requests, %d retries, %d replays", kills, operations.Load(), retries.Load(), replays.Load())
		if stock := s.stock(); int64(stock) != operations.Load() || retries.Load() < kills {
			s.Errorf("the stock is %d, and should be %d", stock, operations.Load())
		}
	})
}
