//go:build unix

package integration_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

// TestGettingStartedWorksAsWritten follows docs/start.md from top to bottom. It saves each program,
// runs each command, and compares each block of text with what the command before it has printed.
func TestGettingStartedWorksAsWritten(t *testing.T) {
	testkit.Need(t, "curl")
	testkit.Need(t, "python3")
	dir, installed := t.TempDir(), t.TempDir()
	// The page's fixed ports may be taken on this machine.
	api, gateway, admin, shop := testserver.FreeAddress(), testserver.FreeAddress(), testserver.FreeAddress(), testserver.FreeAddress()
	page := strings.NewReplacer(
		"127.0.0.1:3000", api, `127.0.0.1", 3000`, strings.Replace(api, ":", `", `, 1),
		"127.0.0.1:8080", gateway, "127.0.0.1:8090", shop, "/path/to/idem", root,
	).Replace(read(root, "docs/start.md"))
	shell := func(dir, script string) *exec.Cmd {
		cmd := command(t.Context(), dir, "sh", "-ec", script)
		cmd.Env = append(cmd.Env, "GOBIN="+installed, "PATH="+installed+":"+os.Getenv("PATH"), "IDEM_LISTEN="+gateway, "IDEM_ADMIN_LISTEN="+admin,
			"GOFLAGS=-trimpath -buildvcs=false") // as TestMain compiles, so that its work is used again
		return cmd
	}
	files := map[string]string{"python": "api.py", "go": "main.go"}

	printed, compared := "", 0
	for _, block := range regexp.MustCompile("(?s)```(\\w+)\n(.*?)```").FindAllStringSubmatch(page, -1) {
		switch language, text := block[1], block[2]; {
		case files[language] != "":
			testkit.Check(os.WriteFile(filepath.Join(dir, files[language]), []byte(text), 0o600))
		case language == "text":
			if !shownOutput(text).MatchString(printed) {
				t.Fatalf("the page shows:\n%s\nbut the command printed:\n%s", text, printed)
			}
			compared++
		case strings.HasPrefix(text, "go install"):
			output(t, shell(root, text))
		case strings.HasPrefix(text, "python3"):
			leaveRunning(t, shell(dir, "exec "+text), api)
		case strings.HasPrefix(text, "idem serve"):
			leaveRunning(t, shell(dir, "exec "+text), gateway)
		case strings.HasPrefix(text, "./shop"):
			leaveRunning(t, shell(dir, "exec "+text), shop)
		default:
			printed = output(t, shell(dir, text))
		}
	}
	if compared == 0 {
		t.Error("the page shows no output")
	}
}

// shownOutput matches output that has these whole lines in this order. Other lines may come between them, and "…" stands for any text.
func shownOutput(text string) *regexp.Regexp {
	var lines []string
	for line := range strings.Lines(text) {
		words := strings.Fields(regexp.QuoteMeta(line))
		lines = append(lines, "^"+strings.ReplaceAll(strings.Join(words, " +"), "…", ".*")+`\r?\n`)
	}
	return regexp.MustCompile("(?m)" + strings.Join(lines, `(?:.*\n)*`))
}

// leaveRunning starts a server, waits until it listens at address, and ends it with the test.
func leaveRunning(t *testing.T, cmd *exec.Cmd, address string) {
	t.Helper()
	logs := new(testkit.Log)
	cmd.Stderr = logs
	testkit.Check(cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Wait() // the end of the test's context has killed it
		if t.Failed() {
			t.Logf("%v logged:\n%s", cmd.Args, logs)
		}
	})
	testkit.Eventually(t, "a server at "+address, func() bool {
		connection, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		return err == nil && connection.Close() == nil
	})
}
