//go:build unix

package outside_test

import (
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/idem/idem/internal/testkit"
)

func browser(t *testing.T) context.Context {
	t.Helper()
	testkit.Need(t, "chromium")
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.NoSandbox, chromedp.WSURLReadTimeout(time.Minute),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.Context()), 2*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func TestDoubleClickInABrowserMakesOneOrder(t *testing.T) {
	ctx := browser(t)
	program := testkit.Build(t, "../../examples/form")
	shop := testkit.Launch(t, exec.CommandContext(t.Context(), program, "--listen", "127.0.0.1:0", "--payment", "0s"))

	// The network keeps back the answer to the first paying click until the second has come.
	var posts, replays atomic.Int32
	proxy, second := httputil.NewSingleHostReverseProxy(testkit.Must(url.Parse(shop.URL))), make(chan struct{})
	network := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		if proxy.ServeHTTP(answer, r); answer.Header().Get("Idempotent-Replayed") == "true" {
			replays.Add(1)
		}
		if answer.Code == http.StatusSeeOther && posts.Add(1) == 1 {
			select {
			case <-second:
			case <-r.Context().Done():
			}
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		_, _ = io.Copy(w, answer.Body) // the browser has given up the first click
	}))
	defer network.Close()
	defer close(second)

	testkit.Check(chromedp.Do(ctx, chromedp.Navigate(network.URL), chromedp.Click(chromedp.CSS("button")),
		chromedp.WaitVisible(chromedp.CSS("[role=alert]")), chromedp.SendKeys(chromedp.CSS("[name=name]"), "<b>Ada</b>")))
	box := testkit.Must(chromedp.Run(ctx, chromedp.Dimensions(chromedp.CSS("button"))))
	click := chromedp.MouseClickXY(box.Content[0]+9, box.Content[1]+9)
	testkit.Check(chromedp.Do(ctx, click))
	testkit.Eventually(t, "the first click to arrive", func() bool { return posts.Load() == 1 })
	testkit.Check(chromedp.Do(ctx, click))

	orders := testkit.Must(chromedp.Run(ctx, chromedp.Text(chromedp.CSS("#orders"))))
	if strings.TrimSpace(orders) != "1 × green tea for <b>Ada</b>" || posts.Load() != 2 || replays.Load() != 1 {
		t.Errorf("after %d clicks and %d replays the orders are %q", posts.Load(), replays.Load(), orders)
	}
}
