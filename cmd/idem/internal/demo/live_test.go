package demo_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/cmd/idem/internal/cli"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/testkit"
)

func TestDemoKeepsADashboardOnLiveTrafficUntilItIsStopped(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	t.Setenv("TMPDIR", dir)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var screen testkit.Log
	status := make(chan int, 1)
	go func() {
		status <- cli.Run(ctx, cli.Process{Args: []string{"demo", "--ui"}, Stdout: &screen, Stderr: &screen})
	}()
	testkit.Eventually(t, "the dashboard's URL", func() bool { return screen.Has("Ctrl-C") || len(status) > 0 })
	found := regexp.MustCompile(`(?s)4 charges.*\n  (http://127\.0\.0\.1:\d+/)\n`).FindStringSubmatch(screen.String())
	if found == nil {
		t.Fatalf("the demo prints:\n%s", &screen)
	}
	ask := func(method, path, body string) testkit.Answer {
		return testkit.Send(testkit.Client(), testkit.NewRequest(t.Context(), method, found[1]+path, body))
	}
	ask("GET", "", "").WantText(t, "<title>idem</title>")

	var overview idemadmin.Overview
	testkit.Eventually(t, "every kind of traffic", func() bool {
		testkit.Check(json.Unmarshal([]byte(ask("GET", "api/overview", "").Body), &overview))
		seen := overview.Outcomes
		return seen["executed"] > 0 && seen["replayed"] > 0 && seen["key-reused"] > 0 && overview.Store.Unknown >= 2
	})
	var page idemadmin.Page
	testkit.Check(json.Unmarshal([]byte(ask("GET", "api/records?state=unknown", "").Body), &page))
	for i, change := range []struct{ action, more string }{{"release", ""}, {"resolve", `,"result":{"status":201}`}} {
		record := page.Records[i]
		if overview.Instance != "demo" || !strings.HasPrefix(record.Labels["order_id"], "ord-") {
			t.Errorf("the instance %s has the record %+v", overview.Instance, record)
		}
		testkit.Eventually(t, "an unforced "+change.action, func() bool {
			return ask("POST", "api/records/"+change.action, fmt.Sprintf(`{"records":[{"id":%q}]%s}`, record.ID, change.more)).Status == http.StatusOK
		})
	}

	interrupt()
	if got := <-status; got != 0 {
		t.Errorf("the demo ends with status %d:\n%s", got, &screen)
	}
	if left := testkit.Must(os.ReadDir(dir)); len(left) > 0 || ask("GET", "", "").Err == nil {
		t.Errorf("the demo still listens, or has left %v", left)
	}
}

func TestDemoRefusesABadAddressBeforeItsStory(t *testing.T) {
	taken := testkit.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer taken.Close()
	for flags, want := range map[string]struct {
		status int
		text   string
	}{
		"--admin-listen 127.0.0.1:0":                   {2, "goes with --ui"},
		"--ui --admin-listen :0":                       {2, "not a loopback address"},
		"--ui --admin-listen off":                      {2, "not a loopback address"},
		"--ui --admin-listen 127.0.0.1":                {2, "--admin-listen"},
		"--ui --admin-listen " + taken.Addr().String(): {1, "address already in use"},
	} {
		var out, errs strings.Builder
		status := cli.Run(t.Context(), cli.Process{Args: strings.Fields("demo " + flags), Stdout: &out, Stderr: &errs})
		if status != want.status || !strings.Contains(errs.String(), want.text) || out.Len() > 0 {
			t.Errorf("idem demo %s: status %d, want %d with %q\n%s%s", flags, status, want.status, want.text, &out, &errs)
		}
	}
}
