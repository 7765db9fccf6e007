//go:build unix

package stores_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestFlashSale(t *testing.T) {
	t.Parallel()
	program, file, server := testkit.Build(t, "../../examples/flashsale"), filepath.Join(t.TempDir(), "sale.db"), own(t, redisWith("redis-server"))
	start := func(args ...string) *testkit.Process {
		return testkit.Launch(t, exec.CommandContext(t.Context(), program, append(args, "--listen=127.0.0.1:0", "--stock=10", "--db", file, "--store=redis://"+server.Address)...))
	}
	send := func(p *testkit.Process, method, path, body string) testkit.Answer {
		return testkit.Send(testkit.Client(), testkit.NewRequest(t.Context(), method, p.URL+path, body))
	}
	buy := func(p *testkit.Process, id string) testkit.Answer {
		return send(p, "POST", "/products/tea/buy", fmt.Sprintf(`{"request_id":%q}`, id))
	}
	slow, a, b := start("--lease=1s", "--check-time=5s"), start(), start()

	late := make(chan testkit.Answer)
	go func() { late <- buy(slow, "paused") }()
	testkit.Eventually(t, "the holder to read the stock", func() bool { return slow.Logs.Has("checking the buyer") })
	testkit.Check(slow.Cmd.Process.Signal(syscall.SIGSTOP))
	buy(a, "first").WantFresh(t, 201).WantText(t, `"left":9`)
	buy(b, "second").WantFresh(t, 201).WantText(t, `"left":8`)
	testkit.Check(slow.Cmd.Process.Signal(syscall.SIGCONT))
	(<-late).WantFresh(t, 503) // it would have put the stock back to 9
	testkit.Eventually(t, "the fence to be named", func() bool { return slow.Logs.Has("the write was refused") })
	send(a, "GET", "/products/tea", "").WantText(t, `"stock":8`)
	buy(b, "paused").WantFresh(t, 201).WantText(t, `"left":7`)

	var sold atomic.Int32
	var buyers sync.WaitGroup
	for i := range 30 {
		buyers.Go(func() {
			first, repeat := buy(a, fmt.Sprint(i)), buy(b, fmt.Sprint(i))
			if first.Status == 201 {
				sold.Add(1)
			}
			if first.Status != 201 && first.Status != 409 || repeat.Body != first.Body {
				t.Errorf("buyer %d got %+v and then %+v", i, first, repeat)
			}
		})
	}
	buyers.Wait()
	if send(b, "GET", "/products/tea", "").WantText(t, `"stock":0`); sold.Load() != 7 {
		t.Errorf("%d of the last 7 were sold", sold.Load())
	}
	buy(a, "first").WantFresh(t, 201).WantText(t, `"left":9`)
	buy(a, " ").WantFresh(t, 400)
	send(a, "POST", "/products/pot/buy", `{"request_id":"x"}`).WantFresh(t, 404)
}
