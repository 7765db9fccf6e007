//go:build unix

package outside_test

import (
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

// tab is the dashboard in a browser.
type tab struct {
	*testing.T
	ctx context.Context

	mu                   sync.Mutex
	requests, complaints []string
}

// openDashboard fails the test if the page asks for anything outside its URL, or logs
// anything but the browser's own note of an answer with one of these statuses.
func openDashboard(ctx context.Context, t *testing.T, url string, statuses ...int) *tab {
	t.Helper()
	b := &tab{T: t, ctx: ctx}
	testkit.Check(chromedp.Listen(ctx, func(event any) {
		var seen struct {
			Request struct{ URL string }
			Entry   struct{ Text string }
		}
		text := testkit.Must(json.Marshal(event))
		_ = json.Unmarshal(text, &seen) // other events have other shapes
		b.mu.Lock()
		defer b.mu.Unlock()
		switch fmt.Sprintf("%T", event) {
		case "*network.EventRequestWillBeSent":
			if !strings.HasPrefix(seen.Request.URL, "data:") { // the browser's own icon in a date field
				b.requests = append(b.requests, seen.Request.URL)
			}
		case "*log.EventEntryAdded", "*runtime.EventConsoleAPICalled", "*runtime.EventExceptionThrown":
			if !slices.ContainsFunc(statuses, func(status int) bool { return strings.Contains(seen.Entry.Text, fmt.Sprint("status of ", status)) }) {
				b.complaints = append(b.complaints, string(text))
			}
		}
	}))
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the page says:\n%s", b.text("body"))
		}
		b.do(chromedp.Navigate("about:blank")) // before its server goes
		if all := b.asked(""); all == 0 || b.asked(url) != all {
			t.Errorf("the page made the requests %v", b.requests)
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		if len(b.complaints) > 0 {
			t.Errorf("the console has %s", b.complaints)
		}
	})
	b.do(chromedp.EmulateViewport(1280, 900), chromedp.Navigate(url))
	return b
}

// asked counts the page's requests whose URL holds part.
func (b *tab) asked(part string) (count int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, url := range b.requests {
		if strings.Contains(url, part) {
			count++
		}
	}
	return count
}

func (b *tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	if err := chromedp.Do(b.ctx, steps...); err != nil {
		b.Fatal(err)
	}
}

func evaluate[T any](b *tab, format string, args ...any) T {
	b.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
	if err != nil {
		b.Fatal(err)
	}
	return value
}

// text is what can be seen of an element.
func (b *tab) text(selector string) string {
	b.Helper()
	return evaluate[string](b, `(e => e?.checkVisibility() ? e.innerText : "")(document.querySelector(%q))`, selector)
}

func (b *tab) await(selector, text string) {
	b.Helper()
	testkit.Eventually(b, fmt.Sprintf("%s to say %q", selector, text), func() bool { return strings.Contains(b.text(selector), text) })
}

// click uses the mouse, once nothing hides or disables the element.
func (b *tab) click(selector string) {
	b.Helper()
	var at []float64
	testkit.Eventually(b, selector+" to take a click", func() bool {
		at = evaluate[[]float64](b, `(e => {
			if (!e || e.disabled) return [];
			e.scrollIntoView({block: "center"});
			const box = e.getBoundingClientRect(), at = [box.x + box.width / 2, box.y + box.height / 2];
			return e.contains(document.elementFromPoint(...at)) ? at : [];
		})(document.querySelector(%q))`, selector)
		return len(at) > 0
	})
	b.do(chromedp.MouseClickXY(at[0], at[1]))
}

// fill replaces a field's text at once, as pasting does.
func (b *tab) fill(selector, text string) {
	b.Helper()
	b.click(selector)
	if !evaluate[bool](b, `document.activeElement.select(), document.execCommand("insertText", false, %q)`, text) {
		b.Fatalf("%s takes no text", selector)
	}
}

func (b *tab) submit(selector, text string) {
	b.Helper()
	b.fill(selector, text)
	b.do(chromedp.KeyEvent("\r"))
}

const (
	selectAll = "#queue-table thead input"
	firstRow  = "#queue-table tbody tr"
)

func unknownAt(ctx context.Context, admin, label string) []idemadmin.Record {
	var page idemadmin.Page
	answer := testkit.Send(testkit.Client(), testkit.NewRequest(ctx, "GET", admin+"api/records?state=unknown&limit=1000&label="+label, ""))
	testkit.Check(json.Unmarshal([]byte(answer.Body), &page))
	return page.Records
}

func TestDashboardSettlesThePaymentsOfACrash(t *testing.T) {
	const payments, charged = 200, 120
	ctx := browser(t)
	program := idemCommand.Path()

	// Before the crash the bank charges the first orders, and answers nobody.
	var charges [payments]atomic.Int32
	var arrived atomic.Int32
	bank := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var order int
		testkit.Must(fmt.Sscanf(string(testkit.Must(io.ReadAll(r.Body))), `{"order_id":"ord-%d"}`, &order))
		beforeCrash := arrived.Add(1) <= payments
		if !beforeCrash || order < charged {
			charges[order].Add(1)
		}
		if beforeCrash {
			<-r.Context().Done()
		}
		fmt.Fprint(w, "charged on retry")
	}))
	t.Cleanup(bank.Close)
	store := "sqlite:" + filepath.Join(t.TempDir(), "idem.db")
	serve := func() *testkit.Process {
		return testkit.Launch(t, exec.CommandContext(context.WithoutCancel(t.Context()), program, "serve", "--upstream", bank.URL, "--store", store,
			"--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0", "--labels", "json:order_id", "--lease", "3s", "--timeout", "8s"))
	}
	gateway := serve()
	pay := func(order int) testkit.Answer {
		request := testkit.NewRequest(t.Context(), "POST", gateway.URL+"/payments", fmt.Sprintf(`{"order_id":"ord-%d"}`, order), fmt.Sprint("Idempotency-Key: key-", order))
		request.Host = "shop.example" // the port changes with the restart
		return testkit.Send(testkit.Client(), request)
	}
	var customers sync.WaitGroup
	for order := range payments {
		customers.Go(func() {
			if answer := pay(order); answer.Err == nil {
				t.Errorf("order %d was not in flight: it got %d", order, answer.Status)
			}
		})
	}
	testkit.Eventually(t, "all payments to be in flight", func() bool { return arrived.Load() == payments })
	gateway.Kill()
	customers.Wait()

	gateway = serve()
	admin := "http://" + regexp.MustCompile(`"admin":"(.*?)"`).FindStringSubmatch(gateway.Logs.String())[1] + "/"
	b := openDashboard(ctx, t, admin)
	b.await("#queue-count", "200")
	b.await("#store-unknown", "200")
	b.await(firstRow, "order_id ord-")

	// The statement has ord-12, which must not bring ord-120 with it.
	statement := "ord-999"
	for order := range charged {
		statement += fmt.Sprint("\nord-", order)
	}
	made := awaitStopped(t, admin)
	b.click("#list-toggle")
	b.fill("#list-values", statement)
	b.choose("#list-field", "label:order_id")
	b.await("#list-report", "Found 120 of 121 values. Not in the queue: ord-999")
	b.click(selectAll)
	b.click("#resolve")
	b.fill("#result-status", "201")
	b.fill("#result-headers", "Content-Type: application/json\nX-Settled-By: ada")
	b.fill("#result-body", `{"status":"payé"}`)
	b.submit("#reason", "on the statement")
	b.await("#settle-summary", "never changes. All 120 records get the same response")
	pay(0).WantRefusal(t, 500, "outcome-unknown", false)
	b.click("#settle-confirm")
	b.await("#queue-notice", "Resolved 120 records")

	b.setPeriod(made.Add(-time.Hour), made)
	b.showGroup("absent")
	b.click(selectAll)
	b.click("#release")
	b.submit("#reason", "not on the statement")
	b.await("#settle-summary", "A released key runs again")
	b.await("#settle-scope", "You selected 80 × POST /payments.")
	b.click("#settle-confirm")
	b.await("#queue-notice", "Released 80 records")
	b.await("#queue-empty", "Nothing to settle")

	for order := range payments {
		first := testkit.Answer{Status: 201, Body: `{"status":"payé"}`}
		if order < charged {
			pay(order).WantReplayOf(t, first).WantHeader(t, "X-Settled-By", "ada")
		} else {
			first = pay(order).WantFresh(t, 200).WantText(t, "charged on retry")
			pay(order).WantReplayOf(t, first)
		}
		if got := charges[order].Load(); got != 1 {
			t.Errorf("order %d was charged %d times", order, got)
		}
	}
	b.await("#stopped-parts", "200 replayed")
	for line, want := range map[string]int{`"resolved".*"reason":"on the statement"`: charged, `"released".*"force":false,"reason":"not on the statement"`: payments - charged} {
		if got := len(regexp.MustCompile(`audit: an operator changed.*`+line).FindAllString(gateway.Logs.String(), -1)); got != want {
			t.Errorf("the log has %d audit lines like %s, want %d", got, line, want)
		}
	}
}

// service is a program that uses the library, and has the dashboard below a path.
type service struct {
	testkit.Instance
	store idem.Store
	url   string
}

func newService(t *testing.T, token string) *service {
	t.Helper()
	store := testkit.MemoryStore(t)
	s := &service{Instance: testkit.NewInstance(t, store, idem.Options{}), store: store}
	admin := testkit.Must(idemadmin.New(s.Engine, idemadmin.Options{Token: token}))
	mux := http.NewServeMux()
	mux.Handle("/ops/idem/", http.StripPrefix("/ops/idem", admin))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s.url = server.URL + "/ops/idem/"
	return s
}

func (s *service) charge(ctx context.Context, order string, policy idem.Policy, work func(context.Context) (string, error)) {
	call := idem.Call{Op: "charge", Key: "key-" + order, Labels: []idem.Label{{Name: "order", Value: order}}, Policy: policy}
	_, _ = idem.Do(ctx, s.Engine, call, work) // the dashboard tells
}

// lose leaves the orders unknown.
func (s *service) lose(ctx context.Context, orders ...string) {
	for _, order := range orders {
		s.charge(ctx, order, idem.Policy{}, func(context.Context) (string, error) { return "", idem.Uncertain(errors.New("lost")) })
	}
}

func TestDashboardAsksForItsTokenAndKeepsTextAsText(t *testing.T) {
	const markup = `<img src=x onerror=alert(1)>`
	ctx, s := browser(t), newService(t, "sésame")
	s.lose(t.Context(), markup)
	guard := testkit.Must(idemhttp.New(s.Engine, idemhttp.Options{}))
	app := httptest.NewServer(guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Note", markup)
		switch r.Header.Get("Idempotency-Key") {
		case "packed":
			w.Header().Set("Content-Encoding", "gzip")
			packer := gzip.NewWriter(w)
			defer packer.Close()
			fmt.Fprint(packer, "unpacked", strings.Repeat("é", 1<<20))
		case "binary":
			fmt.Fprint(w, "\x00\xff\x10")
		default:
			fmt.Fprint(w, markup)
		}
	})))
	defer app.Close()

	b := openDashboard(ctx, t, s.url, http.StatusUnauthorized)
	b.submit("#token", "guess")
	b.await("#sign-in-error", "That token is wrong")
	b.submit("#token", "sésame")
	b.await(firstRow+" .labels", markup)
	b.do(chromedp.Reload())
	b.await(firstRow+" .key", markup)
	b.click(firstRow + " .key button")
	b.await("#detail", markup)
	b.click("#detail-release")
	b.await("#settle-records", markup)
	b.click("#settle-cancel")

	for key, body := range map[string]string{markup: markup, "packed": "unpackedéé", "binary": "00 ff 10"} {
		testkit.Post(t, app.URL, key, "{}").WantFresh(t, 200)
		fetched := b.asked("body=true")
		b.submit("#search-text", key)
		b.await("#search-table", key)
		b.await("#search-progress", " found.")
		b.click("#search-table tr:has(.good) button")
		b.await("#detail", "Show headers and body")
		if b.asked("body=true") != fetched || strings.Contains(b.text("#detail"), "X-Note") {
			t.Errorf("the result of %s came before it was asked for", key)
		}
		b.click("#detail-reveal")
		b.await("#detail-body", body)
		b.await("#detail", "X-Note: "+markup)
		if b.asked("body=true") != fetched+1 || evaluate[int](b, `document.querySelectorAll("main img, dialog img").length`) > 0 {
			t.Errorf("the result of %s was not fetched once, or text has become markup", key)
		}
		b.click("#detail-close")
	}

	b.click("#sign-out")
	testkit.Eventually(t, "the token to be forgotten", func() bool {
		asks, _ := chromedp.Run(ctx, chromedp.Evaluate[bool](`sessionStorage.length === 0 && document.activeElement.id === "token"`)) // fails while it reloads
		return asks
	})
}

func TestDashboardRefusesWhatIsUnsafeAndShowsFailures(t *testing.T) {
	ctx, s := browser(t), newService(t, "")
	s.lose(t.Context(), "one", "two")
	b := openDashboard(ctx, t, s.url, http.StatusConflict, http.StatusServiceUnavailable)
	b.click(selectAll)
	b.click("#unselect")
	b.await("#selected", "2 records, oldest first")
	b.click(selectAll)
	b.click("#resolve")
	b.fill("#result-body", "paid")
	b.submit("#reason", "both were paid")
	b.await("#settle-error", "The body is not JSON")
	b.fill("#result-body", `"paid"`)
	b.click("#settle-review")
	b.await("#settle-title", "Resolve 2 records?")

	// A colleague releases one, and its retry is lost again.
	testkit.Post(t, s.url+"api/records/release", "unused", fmt.Sprintf(`{"force":true,"records":[{"id":%q}]}`, unknownAt(t.Context(), s.url, "one")[0].ID))
	s.lose(t.Context(), "one")
	b.click("#settle-confirm")
	b.await("#settle-error", "The record “order one” has changed meanwhile: look at it again. Nothing was changed.")
	if len(unknownAt(t.Context(), s.url, "")) != 2 || b.text("#force-offer") != "" {
		t.Fatal("a refused change has changed a record, or offers force")
	}

	b.click("#settle-skip")
	b.click("#settle-review")
	b.await("#settle-title", "Resolve 1 record?")
	s.Link.Break("Finish", testkit.Drop)
	b.click("#settle-confirm")
	b.await("#settle-title", "Resolved 0 of 1 record")
	b.await("#settle-records", "The store has failed")
	b.click("#settle-cancel")
	b.await("#selected", "1 selected")

	s.Link.Break("", testkit.Drop)
	b.click("#window [value='10']")
	b.await("#store-state", "Down")
	b.await("#store-error", testkit.ErrLink.Error())
	b.await("#queue-error", "may be out of date")
	if got := b.text("#store-unknown") + b.text("#store-running"); got != "––" {
		t.Errorf("counts that are not known are shown as %q", got)
	}
	s.Link.Heal()

	// This work is past its timeout, and goes on.
	var work sync.WaitGroup
	defer work.Wait()
	end := make(chan struct{})
	defer close(end)
	work.Go(func() {
		s.charge(t.Context(), "slow", idem.Policy{Timeout: time.Second, Lease: time.Hour}, func(context.Context) (string, error) { <-end; return "", nil })
	})
	b.fill("#filter", "slo")
	b.await(firstRow, "slow")
	if typing := evaluate[string](b, `document.activeElement.value`); typing != "slo" || b.text("#selected") != "1 of 3 records, oldest first" {
		t.Errorf("after a refresh the focused field has %q, and the selection is %q", typing, b.text("#selected"))
	}
	b.click(firstRow + " input")
	b.click("#release")
	b.submit("#reason", "it hangs")
	b.await("#settle-error", "“order slow” may still be running")
	b.click("#force")
	b.click("#settle-review")
	b.await("#settle-summary", "This is forced: the first attempt may still be running for 1 record")
	b.click("#settle-confirm")
	b.await("#queue-notice", "Released 1 record")
	if len(unknownAt(t.Context(), s.url, "slow")) > 0 || len(unknownAt(t.Context(), s.url, "")) != 2 {
		t.Errorf("these are unknown: %v", unknownAt(t.Context(), s.url, ""))
	}

	fetches := evaluate[[]int](b, `[false, true].map((hidden) => {
		const real = fetch;
		let calls = 0;
		window.fetch = (...call) => (calls++, real(...call));
		Object.defineProperty(document, "hidden", {value: hidden, configurable: true});
		document.dispatchEvent(new Event("visibilitychange"));
		window.fetch = real;
		return calls;
	})`)
	if !slices.Equal(fetches, []int{2, 0}) {
		t.Errorf("a tab that is shown and then hidden makes %v requests", fetches)
	}

	s.Link.Break("List", testkit.Hang)
	b.submit("#search-text", "two")
	b.await("#search-progress", "Searching…")
	b.click("#search-stop")
	b.await("#search-progress", "Stopped before the end")
}

func TestDashboardShowsFinishedStepsAndAReleaseDoesNotRepeatThem(t *testing.T) {
	ctx, s := browser(t), newService(t, "")
	reservations, transfers := 0, 0
	pay := func(ctx context.Context) (string, error) {
		testkit.Must(idem.Step(ctx, "reserve", func(context.Context) (int, error) { reservations++; return reservations, nil }))
		return idem.Step(ctx, "transfer", func(context.Context) (string, error) {
			transfers++
			if transfers == 1 {
				return "", errors.New("the bank is down")
			}
			return "paid", nil
		})
	}
	s.charge(t.Context(), "ord-1", idem.Policy{}, pay)
	b := openDashboard(ctx, t, s.url)
	b.await(firstRow, "1 step finished")
	b.click(firstRow + " .key button")
	b.await("#detail", "Finished steps\nreserve\n")
	b.click("#detail-release")
	b.await("#settle-records", "charge, after reserve")
	b.submit("#reason", "the bank has no transfer")
	b.await("#settle-summary", "1 record has finished steps: reserve. Releasing lets the same request resume after them, and they do not run again.")
	b.click("#settle-confirm")
	b.await("#queue-notice", "Released 1 record")
	s.charge(t.Context(), "ord-1", idem.Policy{}, pay)
	if reservations != 1 || transfers != 2 {
		t.Errorf("after the retry there are %d reservations and %d attempts at the transfer", reservations, transfers)
	}
}

func TestDashboardSearchTellsOfRecordsThatItLeavesOut(t *testing.T) {
	ctx, s := browser(t), newService(t, "")
	other := service{Instance: testkit.NewInstance(t, s.store, idem.Options{Namespace: "billing"})}
	other.lose(t.Context(), "ord-7")
	b := openDashboard(ctx, t, s.url)
	b.await("#queue-empty", "Nothing to settle")
	b.submit("#search-text", "ord-7")
	b.await("#search-progress", `0 records found. Left out, since they are of the namespace "billing": 1 record.`)
}

func TestDashboardTakesMoreRecordsThanOneChangeMayName(t *testing.T) {
	const orders = 10_050
	ctx, s := browser(t), newService(t, "")
	for order := range orders {
		s.lose(t.Context(), fmt.Sprint("ord-", order))
	}
	b := openDashboard(ctx, t, s.url)
	b.await("#queue-table .pager", "1–50 of 10,050")
	b.click("#queue-table .pager button:last-child")
	b.await("#queue-table .pager", "51–100 of 10,050")
	b.submit("#search-text", "ord-7")
	b.await("#search-progress", "1 record found.")

	b.fill("#filter", "ord-1004")
	b.await("#selected", "11 of 10,050 records")
	evaluate[bool](b, `navigator.clipboard.writeText = async (text) => { window.copied = text }, true`)
	b.click("#copy")
	b.await("#queue-notice", "Copied 11 records")
	if copied := evaluate[[]string](b, `copied.trim().split("\n").map((line) => JSON.parse(line).labels.order)`); len(copied) != 11 || !slices.Contains(copied, "ord-10049") {
		t.Errorf("the copy has %v", copied)
	}

	b.fill("#filter", "ord-")
	b.click(selectAll)
	b.click("#resolve")
	b.fill("#result-body", `"paid"`)
	b.await("#settle-records", "Show the other 9,850")
	b.submit("#reason", "all were paid")
	b.click("#settle-confirm")
	b.await("#queue-notice", "Resolved 10,050 records")
	if left := unknownAt(t.Context(), s.url, ""); len(left) > 0 {
		t.Errorf("%s is still unknown", left[0].Key)
	}
}
