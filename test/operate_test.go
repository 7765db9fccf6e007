//go:build unix

package integration_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/testkit"
)

func adminOf(gateway *testkit.Process) string {
	return "http://" + regexp.MustCompile(`"admin":"(.*?)"`).FindStringSubmatch(gateway.Logs.String())[1]
}

// shell runs a line in dir, with the built idem, and expects an exit status and a text on either output.
func shell(t *testing.T, dir, line string, status int, text string) string {
	t.Helper()
	cmd := command(t.Context(), dir, "sh", "-c", "PATH="+bin+":$PATH\n"+line)
	printed, _ := cmd.CombinedOutput() // the status says it
	if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(printed), text) {
		t.Fatalf("%s: want status %d and %q, got %d and:\n%.2000s", line, status, text, cmd.ProcessState.ExitCode(), printed)
	}
	return string(printed)
}

func encryptionKey(b byte) string {
	return base64.StdEncoding.EncodeToString(bytes.Repeat([]byte{b}, 32))
}

func TestEngineerSettlesTwoHundredPaymentsAfterACrash(t *testing.T) {
	const payments = 200
	t.Setenv("IDEM_ADMIN_TOKEN", "hunter2")
	dir := t.TempDir()
	var crashed atomic.Bool
	var arrived atomic.Int32
	up := newUpstream(t, func(r *http.Request) {
		if arrived.Add(1); !crashed.Load() {
			<-r.Context().Done()
		}
	})
	pay := func(url string, n int) testkit.Answer {
		return testkit.Post(t, url+"/payments", fmt.Sprint("key-", n), fmt.Sprintf(`{"order_id":%d}`, n))
	}
	settings := []string{"--admin-listen", "127.0.0.1:0", "--labels", "json:order_id", "--lease", "3s"}
	gateway := serve(t, dir, up, settings...)
	var clients sync.WaitGroup
	for n := range payments {
		clients.Go(func() { pay(gateway.URL, n) })
	}
	testkit.Eventually(t, "the payments to be under way", func() bool { return arrived.Load() == payments })
	gateway.Kill()
	crashed.Store(true)
	clients.Wait()

	gateway = serve(t, dir, up, settings...)
	admin := " --admin " + adminOf(gateway)
	testkit.Eventually(t, "the alert", func() bool {
		scrape := testkit.NewRequest(t.Context(), "GET", adminOf(gateway)+"/metrics", "", "Authorization: Bearer hunter2")
		return strings.Contains(testkit.Send(testkit.Client(), scrape).Body, "\nidem_unknown_records 200\n")
	})
	shell(t, dir, "idem keys list --state unknown --since 1h"+admin, 0, "POST /payments  order_id=199\n")
	var charged, uncharged strings.Builder
	for line := range strings.Lines(shell(t, dir, "idem keys list --state unknown --json"+admin, 0, "")) {
		var record idemadmin.Record
		if testkit.Check(json.Unmarshal([]byte(line), &record)); len(record.Labels["order_id"]) < 3 {
			charged.WriteString(line)
		} else {
			uncharged.WriteString(record.ID + "\r\n\r\n")
		}
	}
	for name, text := range map[string]string{"charged": charged.String(), "uncharged": "\uFEFF" + uncharged.String(), "paid.json": "\uFEFF{\"paid\":true}"} {
		testkit.Check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	const resolve = "idem keys resolve - --status 201 --body-file paid.json -H 'X-Settled: by hand' --reason 'the bank has them' <charged"
	shell(t, dir, "IDEM_ADMIN_TOKEN=wrong "+resolve+admin, 1, "refused the token")
	shell(t, dir, resolve+" --dry-run"+admin, 0, "would resolve")
	shell(t, dir, "idem keys release - <uncharged"+admin, 1, "may still be running")
	pay(gateway.URL, 0).WantRefusal(t, 500, "outcome-unknown", false)
	shell(t, dir, resolve+admin, 0, "resolved")
	shell(t, dir, resolve+admin, 1, "Nothing was changed")
	shell(t, dir, "idem keys release - --force --store sqlite:idem.db <uncharged", 0, "audit: an operator changed a record")
	shell(t, dir, "idem keys list --state unknown"+admin, 0, "No record matches")

	for n := range payments {
		runs := 1
		if n < 100 {
			pay(gateway.URL, n).WantReplayOf(t, testkit.Answer{Status: 201, Body: `{"paid":true}`}).WantHeader(t, "X-Settled", "by hand").WantHeader(t, "Content-Type", "application/json")
		} else {
			first := pay(gateway.URL, n).WantFresh(t, 201)
			pay(gateway.URL, n).WantReplayOf(t, first)
			runs++
		}
		if got := up.count(fmt.Sprint("key-", n)); got != runs {
			t.Errorf("payment %d reached the upstream %d times, want %d", n, got, runs)
		}
	}
	testkit.Eventually(t, "an audit line for each", func() bool { return strings.Count(gateway.Logs.String(), `"reason":"the bank has them"`) == 100 })
}

func TestKeysPrintsNothingThatATerminalWouldObey(t *testing.T) {
	dir := t.TempDir()
	gateway := serve(t, dir, newUpstream(t, nil), "--labels", "json:name")
	testkit.Post(t, gateway.URL, "k", "{\"name\":\"\\u001b[2J\\n\u009b\u202e\U000E0001\",\n\t\"card\":\"4242\"}").WantFresh(t, 201)
	t.Setenv("IDEM_STORE", "sqlite:idem.db")
	var record idemadmin.Record
	testkit.Check(json.Unmarshal([]byte(shell(t, dir, "idem keys list --json", 0, "")), &record))
	if record.Labels["name"] != "\x1b[2J\n\u009b\u202e\U000E0001" {
		t.Errorf("the JSON has %q", record.Labels)
	}
	for _, line := range []string{"list", "list --json", "show " + record.ID, "show --body " + record.ID, "show --json --body " + record.ID} {
		printed := shell(t, dir, "idem keys "+line, 0, record.ID)
		if regexp.MustCompile(`[^ -~\n]`).MatchString(printed) || strings.Contains(printed, `card\":`) != strings.HasPrefix(line, "show --body") {
			t.Errorf("%s printed %q", line, printed)
		}
	}
	for line, want := range map[string]struct {
		status int
		text   string
	}{
		"show 12":                              {1, "not a record's id"},
		"release " + strings.Repeat("0", 64):   {1, "There is no record"},
		"release - </dev/null":                 {1, "names no record"},
		"resolve " + record.ID:                 {2, `"status" not set`},
		"resolve - --status 200 --body-file -": {2, "cannot hold both"},
		"list --state lost":                    {2, "running, done or unknown"},
		"list --since soon":                    {2, "not a duration"},
		"list --key ''":                        {2, "it is empty"},
		"list --store sqlite:typo.db":          {1, "no such file"},
		"list --namespace bank":                {0, `left out, since they are of the namespace "": 1`},
		"list --namespace bank --admin host":   {1, "goes with --store"},
		"list --store memory:":                 {1, "--admin"},
		"list --admin " + gateway.URL:          {1, "not as idem's admin API"},
	} {
		shell(t, dir, "idem keys "+line, want.status, want.text)
	}
}

func TestEncryptionIsTurnedOnAndRotated(t *testing.T) {
	dir, up, answers := t.TempDir(), newUpstream(t, nil), map[string]testkit.Answer{}
	restart := func(keys string, use func(url string)) {
		cmd := command(t.Context(), dir, filepath.Join(bin, "idem"), serveArgs(up)...)
		if keys != "" {
			cmd.Env = append(cmd.Env, "IDEM_ENCRYPTION_KEYS="+keys)
		}
		gateway := testkit.Launch(t, cmd)
		defer gateway.Kill()
		use(gateway.URL)
	}
	both := encryptionKey(2) + "," + encryptionKey(1)
	for i, keys := range []string{"", encryptionKey(1), both} {
		restart(keys, func(url string) {
			for key, first := range answers {
				testkit.Post(t, url, key, key).WantReplayOf(t, first)
			}
			key := []string{"in-the-clear", "secret-old", "secret-new"}[i]
			answers[key] = testkit.Post(t, url, key, key).WantFresh(t, 201)
		})
	}
	for _, keys := range []string{"", encryptionKey(2)} {
		restart(keys, func(url string) {
			testkit.Post(t, url, "secret-old", "secret-old").WantRefusal(t, 503, "store-unavailable", true)
		})
	}
	if files := shell(t, dir, "cat idem.db*", 0, "in-the-clear"); strings.Contains(files, "secret-") || up.count("secret-old") != 1 {
		t.Errorf("the files hold a secret, or it ran %d times", up.count("secret-old"))
	}
	shell(t, dir, "idem keys list --store sqlite:idem.db", 0, "encrypted")
	shell(t, dir, "IDEM_ENCRYPTION_KEYS="+both+" idem keys list --store sqlite:idem.db", 0, "secret-old")
	shell(t, dir, "IDEM_ENCRYPTION_KEYS=hunter2 idem config check --upstream "+up.URL, 2, "IDEM_ENCRYPTION_KEYS: encryption key 1 is not 32 bytes")
}
