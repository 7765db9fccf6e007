package cli_test

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/cmd/idem/internal/check"
	"github.com/idem/idem/cmd/idem/internal/cli"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/gateway"
	"github.com/idem/idem/internal/testkit"
)

func runCheck(t *testing.T, args ...string) (status int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	status = cli.Run(t.Context(), cli.Process{
		Args: append([]string{"check"}, args...), Stdin: strings.NewReader(`{"amount":100}`), Stdout: &out, Stderr: &errs,
	})
	return status, out.String(), errs.String()
}

// checkedAPI puts a new id in place of each # of its answer.
func checkedAPI(t *testing.T, status int, answer string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		testkit.Must(io.Copy(io.Discard, r.Body))
		w.WriteHeader(status)
		fmt.Fprint(w, strings.ReplaceAll(answer, "#", rand.Text()))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestCheckPassesTheGateway(t *testing.T) {
	for _, answer := range []string{`{"id":"#"}`, `{"ok":true}`} {
		settings := testkit.Must(config.Load(config.Input{Flags: map[string][]string{
			"upstream": {checkedAPI(t, http.StatusCreated, answer)}, "listen": {"127.0.0.1:0"}, "admin-listen": {"off"}, "store": {"memory:"},
		}}))
		g := testkit.Must(gateway.Start(t.Context(), settings, slog.New(slog.DiscardHandler)))
		t.Cleanup(func() { testkit.Check(g.Stop(context.Background())) })

		status, stdout, stderr := runCheck(t, g.URL()+"/pay", "--json", "--data", "@-", "-H", "Authorization: Bearer alice", "--other-caller", "Authorization: Bearer bobby")
		var report check.Report
		testkit.Check(json.Unmarshal([]byte(stdout), &report))
		if status != 0 || report.Verdict != check.Pass || strings.Count(stdout, `"pass"`) != 6 || !strings.HasPrefix(stderr, "Sending real writes to POST "+g.URL()) {
			t.Errorf("%s: status %d\n%s%s", answer, status, stderr, stdout)
		}
	}
}

func TestCheckExitsWithOneOnlyOnAFailure(t *testing.T) {
	for _, test := range []struct {
		url    string
		status int
		text   string
	}{
		{checkedAPI(t, 201, `{"id":"#"}`), 1, `(?s)repeat +fail +A repeat got 201.*Remedy: .*other-caller +skipped.*Verdict: fail\n.*failed the check`},
		{checkedAPI(t, 200, `{"ok":true}`), 0, `(?s)repeat +cannot tell.*Verdict: cannot tell\n`},
		{checkedAPI(t, 401, "who?"), 1, `(?s)401 Unauthorized \(who\?\).*nothing was checked`},
	} {
		status, stdout, stderr := runCheck(t, test.url)
		if status != test.status || !regexp.MustCompile(test.text).MatchString(stdout+stderr) {
			t.Errorf("status %d, want %d with %q\n%s%s", status, test.status, test.text, stdout, stderr)
		}
	}
}

func TestCheckSendsNothingOnWrongUsage(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a request was sent") }))
	defer server.Close()
	url, host := server.URL, server.Listener.Addr().String()
	for want, args := range map[string][]string{
		"check takes one URL":                  {},
		"quote a body or a header":             {url, "-H", "Authorization:", "hunter2"},
		"the URL is not valid":                 {"u:hunter2@" + host},
		"is out of range":                      {url + "00000"},
		`--method: "GET" is not one of`:        {url, "-X", "GET"},
		"--header number 1 is not a header":    {url, "-H", "Bearer hunter2"},
		"--other-caller number 1 is not":       {url, "--other-caller", "A: hunter2\r\nB: c"},
		"the check makes its own keys":         {url, "-H", "idempotency-key: k"},
		"--key-header takes a header's name":   {url, "--key-header", "Key: 1"},
		"--timeout must be positive":           {url, "--timeout", "-1s"},
		"starts like JSON but is not valid":    {url, "--data", "{password:hunter2}"},
		"--data: open missing.json":            {url, "--data", "@missing.json"},
		"it is the same as --data":             {url, "--data", "a=1", "--changed-data", "a=1\n"},
		"cannot both read standard input":      {url, "--data", "@-", "--changed-data", "@-"},
		"is the same as the first caller":      {url, "-H", "Cookie: hunter2", "--other-caller", "cookie: hunter2"},
		"leaves the first caller's Cookie in ": {url, "-H", "Cookie: hunter2", "--other-caller", "Authorization: b"},
	} {
		if status, stdout, stderr := runCheck(t, args...); status != 2 || stdout != "" || !strings.Contains(stderr, want) || strings.Contains(stderr, "hunter2") {
			t.Errorf("%q: status %d with %q, want 2 with %q", args, status, stdout+stderr, want)
		}
	}
}
