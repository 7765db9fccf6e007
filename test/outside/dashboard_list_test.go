//go:build unix

package outside_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/testkit"
)

// choose sets a menu or a date field, whose pop-up a headless browser cannot click.
func (b *tab) choose(selector, value string) {
	b.Helper()
	if !evaluate[bool](b, `((e, value) => {
		e.value = value;
		const taken = e.checkVisibility() && e.value !== "";
		e.dispatchEvent(new Event("input", {bubbles: true}));
		return taken;
	})(document.querySelector(%q), %q)`, selector, value) {
		b.Fatalf("%s does not take %q", selector, value)
	}
}

// setPeriod says which period the list covers. The browser has the same time zone as the test.
func (b *tab) setPeriod(from, until time.Time) {
	b.Helper()
	const layout = "2006-01-02T15:04:05"
	b.choose("#list-from", from.Local().Format(layout))
	b.choose("#list-until", until.Local().Format(layout))
}

func (b *tab) showGroup(group string) {
	b.Helper()
	b.click("#list-group [value=" + group + "]")
}

// keys returns the keys of the queue's visible rows, sorted and with spaces between them.
func (b *tab) keys() string {
	b.Helper()
	return evaluate[string](b, `[...document.querySelectorAll("#queue-table td.key")].filter((e) => e.checkVisibility()).map((e) => e.innerText).sort().join(" ")`)
}

func (b *tab) wantKeys(when, want string) {
	b.Helper()
	if got := b.keys(); got != want {
		b.Errorf("%s: the queue shows %q, want %q. %s", when, got, want, b.text("#list"))
	}
}

// loseLabelled leaves an unknown record whose work soon counts as stopped. Each label is NAME=VALUE.
func (s *service) loseLabelled(ctx context.Context, key string, labels ...string) {
	call := idem.Call{Op: "charge", Key: key, Policy: idem.Policy{Lease: time.Second, Timeout: time.Second}}
	for _, label := range labels {
		name, value, _ := strings.Cut(label, "=")
		call.Labels = append(call.Labels, idem.Label{Name: name, Value: value})
	}
	_, _ = idem.Do(ctx, s.Engine, call, func(context.Context) (string, error) { return "", idem.Uncertain(errors.New("lost")) })
}

// awaitStopped returns a whole second that has passed, and by which the work of every unknown record had stopped.
func awaitStopped(t *testing.T, admin string) time.Time {
	t.Helper()
	last := slices.MaxFunc(unknownAt(t.Context(), admin, ""), func(a, b idemadmin.Record) int { return a.StoppedBy.Compare(b.StoppedBy) })
	stopped := last.StoppedBy.Truncate(time.Second).Add(time.Second)
	testkit.Eventually(t, "the work to count as stopped", func() bool { return time.Now().After(stopped) })
	return stopped
}

func TestDashboardReleasesOnlyWhatIsShownAndSurelyNotInTheList(t *testing.T) {
	ctx, s, start := browser(t), newService(t, ""), time.Now().Add(-time.Hour)
	s.loseLabelled(t.Context(), "paid", "order=1001", "customer=7")
	s.loseLabelled(t.Context(), "unpaid", "order=1002", "customer=1001")
	s.loseLabelled(t.Context(), "unlabelled", "customer=8")
	s.loseLabelled(t.Context(), "hashed", "order="+idem.Conceal("1001"))
	b := openDashboard(ctx, t, s.url)
	made := awaitStopped(t, s.url)
	s.loseLabelled(t.Context(), "newer", "order=1003")
	b.await("#queue-count", "5")

	b.click("#list-toggle")
	b.fill("#list-values", "1001")
	b.await("#list-problem", "Choose what the list holds")
	b.wantKeys("before a label is chosen", "")
	b.choose("#list-field", "label:order")
	b.wantKeys("in the list", "paid")
	b.click(selectAll)

	b.showGroup("absent")
	b.await("#queue-notice", "The filter now hides 1 record, which left the selection")
	b.await("#list-problem", "Give the period")
	b.wantKeys("without a period", "")
	b.setPeriod(start, made.Add(time.Hour))
	b.await("#list-problem", "ends in the future")
	b.wantKeys("with a period that ends in the future", "")
	b.setPeriod(made.Add(-time.Second), made)
	b.await("#list-doubts", "1 record older than the list")
	b.wantKeys("with a period that starts too late", "")
	b.setPeriod(start, unknownAt(t.Context(), s.url, "1002")[0].StoppedBy.Add(-time.Millisecond))
	b.wantKeys("with a list that was made while the work could be running", "")
	b.setPeriod(start, made)
	for _, doubt := range []string{"without order", "with order stored only as a hash", "newer than the list"} {
		b.await("#list-doubts", "1 record "+doubt)
	}
	b.wantKeys("not in the list", "unpaid")

	b.click(selectAll)
	b.click("#release")
	b.submit("#reason", "not on the statement")
	b.await("#settle-title", "Release 1 record?")
	b.await("#settle-scope", "The “order” of each record is missing from your list, which covers")
	b.await("#settle-records", "customer 1001 · order 1002")
	b.click("#settle-confirm")
	b.await("#queue-notice", "Released 1 record")
	b.showGroup("doubtful")
	b.wantKeys("cannot tell", "hashed newer unlabelled")

	// Typed text unselects what it hides, as a list does.
	b.click("#list-toggle")
	b.wantKeys("after the release", "hashed newer paid unlabelled")
	b.click(selectAll)
	b.fill("#filter", "NEWER")
	b.await("#selected", "1 selected")
	b.click("#release")
	b.await("#settle-title", "Release 1 record")
	b.await("#settle-scope", "Each has “NEWER” somewhere")
}

func TestDashboardReadsListsAsPeoplePasteThem(t *testing.T) {
	ctx, s, start := browser(t), newService(t, ""), time.Now().Add(-time.Hour)
	s.loseLabelled(t.Context(), "a", "order=ord-11", "number=1001", "code=xY", "name=Lovelace, Ada")
	s.loseLabelled(t.Context(), "b", "order=ord-12", "number=1002", "code=Xy", "name=Alan Turing")
	s.loseLabelled(t.Context(), "c", "order=ord-120", "number=1003", "code=zz", "name=Alan")
	b := openDashboard(ctx, t, s.url)
	made := awaitStopped(t, s.url)
	b.await("#queue-count", "3")
	b.click("#list-toggle")

	type paste struct{ field, text, problem, column, listed, absent string }
	pastes := []paste{
		{field: "key", text: "A b", listed: "a b", absent: "c"},
		{field: "label:name", text: "Lovelace, Ada\nalan turing", listed: "a b"},
		{field: "label:code", text: "xY\nZZ", listed: "a c"},
		{field: "label:number", text: "1. 1001\n2. #1002", listed: "a b", absent: "c"},
		{field: "label:number", text: "Amount\tNumber\n1003\t1001\n25\t1002", listed: "a b"},
		{field: "label:number", text: "1003\t1001\n25\t1002", problem: "several columns", column: "1", listed: "a b"},
		{field: "label:number", text: "1001, 77\n1002, 78", problem: "several columns", column: "every", listed: "a b", absent: "c"},
		{field: "label:number", text: "1001\n001002", listed: "a", absent: "c"},
		{field: "label:number", text: "1001\n1.00200E+03", problem: "rounded or cut short"},
		{field: "label:order", text: "ord-11\nord-1…", problem: "rounded or cut short"},
		{field: "label:order", text: "Number\nord-11", problem: "header says number"},
		{field: "label:order", text: "pay-81\npay-82", problem: "may be the wrong list"},
		{field: "label:order", text: " , ;", problem: "may be the wrong list"},
	}
	for _, text := range []string{
		"ord-11 ord-12", "ord-11,ord-12,", "ord-11; ord-12", "ord-11\tord-12", "ORD-11\nOrd-12", "\uFEFFord-11\r\n\r\n ord-12\u00a0\u200b\r\n",
		"- ord-11\n* ord-12", "• ord-11\n•\tord-12", "1. ord-11\n2) ord-12.", "- [x] `ord-11`\n- [x] “ord-12”", `["ord-11", "ord-12"]`, "[\n 'ord-11',\n 'ord-12'\n]",
		"Order ID\nord-11\nord-12", "note,id\n\"late, but paid\",ord-11\n,ord-12", "ord-11   25.00 paid\nord-12   9.00 paid", "| id | sum |\n|---|---|\n| ord-11 | 5 |\n| ord-12 | 6 |",
	} {
		pastes = append(pastes, paste{field: "label:order", text: text, listed: "a b", absent: "c"})
	}
	// These may mean ord-12, so its record is neither in the list nor missing from it.
	for _, text := range []string{"12", "ORD 012", "ord_12", "ord–12", "https://shop.example/orders/ord-12"} {
		pastes = append(pastes, paste{field: "label:order", text: "ord-11\n" + text, listed: "a", absent: "c"})
	}

	for _, paste := range pastes {
		b.fill("#list-values", paste.text)
		b.choose("#list-field", paste.field)
		b.setPeriod(start, made)
		if paste.problem != "" {
			b.await("#list-problem", paste.problem)
			b.wantKeys(paste.text, "")
			if paste.column == "" {
				continue
			}
			b.choose("#list-column", paste.column)
		}
		if problem := b.text("#list-problem"); problem != "" {
			t.Errorf("%q is refused: %s", paste.text, problem)
			continue
		}
		b.showGroup("listed")
		b.wantKeys("in "+paste.text, paste.listed)
		b.showGroup("absent")
		b.wantKeys("not in "+paste.text, paste.absent)
	}

	b.fill("#list-values", "ord-11")
	b.await("#list-problem", "Give the period") // that of the previous list is not taken over
}
