package cli_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idem/idem/internal/check"
	"github.com/idem/idem/internal/testkit"
)

func TestCheckExitStatusAndMessage(t *testing.T) {
	t.Chdir(t.TempDir())
	testkit.Check(os.WriteFile("order.json", []byte("\ufeff{\"amount\": 5}\r\n"), 0o600))
	var runs atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("/bare", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, `{"id":%d}`, runs.Add(1)) })
	mux.HandleFunc("/constant", func(http.ResponseWriter, *http.Request) {})
	api := httptest.NewServer(mux)
	defer api.Close()

	for line, want := range map[string]struct {
		status int
		text   string
	}{
		"URL/bare --data @order.json": {1, "amount 6 in place of 5"},
		"URL/constant":                {0, "Verdict: cannot tell"},
		"URL/missing":                 {1, "nothing was checked"},

		"":                                      {2, "takes one URL"},
		"URL/bare hunter2":                      {2, "takes one URL"},
		"URL/%zz?key=hunter2":                   {2, "the URL is not valid"},
		"URL/bare -H hunter2":                   {2, "--header number 1 is not a header"},
		"URL/bare -H Idempotency-Key:k":         {2, "makes its own keys"},
		"URL/bare -X GET":                       {2, "not one of: POST"},
		"URL/bare --key-header A:b":             {2, "name alone"},
		"URL/bare --timeout -1s":                {2, "must be positive"},
		"URL/bare --data @none.json":            {2, "none.json"},
		"URL/bare --data {amount:1}":            {2, "starts like JSON"},
		"URL/bare -d a=1 --changed-data a=1":    {2, "the same as --data"},
		"URL/bare -H A:1 --other-caller a:1":    {2, "same as the first caller"},
		"URL/bare -H Auth:1 --other-caller B:2": {2, "leaves the first caller's Auth"},
	} {
		status, stdout, stderr := run(t, "check "+strings.Replace(line, "URL", api.URL, 1))
		said := stdout + stderr
		if status != want.status || !strings.Contains(said, want.text) || strings.Contains(said, "hunter2") || strings.HasPrefix(stderr, "Sending real writes") == (status == 2) {
			t.Errorf("idem check %s: status %d, want %d with %q\n%s", line, status, want.status, want.text, said)
		}
	}

	status, stdout, _ := run(t, "check --json "+api.URL+"/bare")
	var report check.Report
	if err := json.Unmarshal([]byte(stdout), &report); err != nil || status != 1 || report.Verdict != check.Fail || report.Probes[4].Verdict != check.Skipped {
		t.Errorf("status %d, %v:\n%s", status, err, stdout)
	}
}
