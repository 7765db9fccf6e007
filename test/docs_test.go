//go:build unix

package integration_test

import (
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
)

func read(path ...string) string { return string(testkit.Must(os.ReadFile(filepath.Join(path...)))) }

func pages() []string {
	return append(testkit.Must(filepath.Glob(root+"/*.md")), testkit.Must(filepath.Glob(root+"/docs/*.md"))...)
}

func blocks(t *testing.T, language string) (texts []string) {
	t.Helper()
	for _, page := range pages() {
		for _, found := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(page), -1) {
			texts = append(texts, found[1])
		}
	}
	if len(texts) == 0 {
		t.Fatalf("the docs have no %s block", language)
	}
	return texts
}

// Examples are compiled and run, with their output checked.
func TestGoInTheDocsIsTakenFromExamples(t *testing.T) {
	squeeze := func(code string) string {
		return strings.Join(strings.Fields(regexp.MustCompile(`//.*`).ReplaceAllString(code, "")), " ")
	}
	var examples strings.Builder
	testkit.Check(filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == "example_test.go" {
			examples.WriteString(squeeze(read(path)))
		}
		return err
	}))
	for _, code := range blocks(t, "go") {
		if !strings.Contains(examples.String(), squeeze(code)) {
			t.Errorf("no example has this code:\n%s", code)
		}
	}
}

func TestSettingsInTheDocsAreValid(t *testing.T) {
	t.Setenv("STRIPE_WEBHOOK_SECRET", "whsec_test")
	dir, idem := t.TempDir(), filepath.Join(bin, "idem")
	for _, text := range blocks(t, "yaml") {
		testkit.Check(os.WriteFile(filepath.Join(dir, "idem.yaml"), []byte(text), 0o600))
		output(t, command(t.Context(), dir, idem, "config", "check", "idem.yaml", "--upstream", "http://127.0.0.1:3000"))
	}
	lines := regexp.MustCompile(`(?m)^(?:idem|go run \./cmd/idem) (?:serve|config check)([^#\n]*)`)
	for _, found := range lines.FindAllStringSubmatch(strings.Join(blocks(t, "sh"), ""), -1) {
		output(t, command(t.Context(), dir, idem, append([]string{"config", "check", "--upstream", "http://127.0.0.1:3000"}, strings.Fields(found[1])...)...))
	}
}

func TestMigrateInTheDocsNamesAStore(t *testing.T) {
	lines := regexp.MustCompile(`(?m)^idem (migrate[^#\n]*)`).FindAllStringSubmatch(strings.Join(blocks(t, "sh"), ""), -1)
	for _, found := range lines {
		printed := output(t, command(t.Context(), root, filepath.Join(bin, "idem"), append(strings.Fields(found[1]), "--print")...))
		if !strings.Contains(printed, "CREATE TABLE") {
			t.Errorf("%s printed %q", found[0], printed)
		}
	}
	if len(lines) == 0 {
		t.Error("the docs have no migrate line")
	}
}

func TestCurlInTheDocsGetsAReplay(t *testing.T) {
	testkit.Need(t, "curl")
	up := newUpstream(t, nil)
	gateway := serve(t, t.TempDir(), up)
	tutorial := read(root, "docs/start.md") // whose calls depend on each other, and have a test of their own
	calls := slices.DeleteFunc(blocks(t, "sh"), func(script string) bool {
		return !strings.HasPrefix(script, "curl") || strings.Contains(tutorial, script)
	})
	for _, script := range calls {
		script = strings.ReplaceAll(script, "http://127.0.0.1:8080", gateway.URL)
		if printed := output(t, command(t.Context(), root, "sh", "-c", script+script)); strings.Count(printed, "Idempotent-Replayed: true") != 1 {
			t.Errorf("%s printed:\n%s", script, printed)
		}
	}
	if len(calls) == 0 {
		t.Error("the docs have no curl call")
	}
}

func TestClientsInTheDocsRetryThroughALostReply(t *testing.T) {
	script := blocks(t, "sh")[slices.IndexFunc(blocks(t, "sh"), func(script string) bool { return strings.Contains(script, "curl --retry") })]
	for program, line := range map[string][]string{
		"curl": {"sh", "-c", "PATH=" + bin + ":$PATH\n" + script},
		"node": {"node", "--input-type=module", "--eval", `import crypto from "node:crypto";` + blocks(t, "js")[0] +
			`console.log(await (await send("http://127.0.0.1:8080/orders", {sku: "tea"})).text())`},
	} {
		t.Run(program, func(t *testing.T) {
			testkit.Need(t, program)
			var runs, sent atomic.Int32
			gateway := serve(t, t.TempDir(), newUpstream(t, func(*http.Request) { runs.Add(1) }), "--require-key")
			network := testkit.Must(testserver.NewProxy(strings.TrimPrefix(gateway.URL, "http://")))
			defer network.Close()
			network.LoseReplies(func(request []byte) bool { return strings.HasPrefix(string(request), "POST") && sent.Add(1) == 1 })
			line[len(line)-1] = strings.ReplaceAll(line[len(line)-1], "127.0.0.1:8080", network.Address)
			if printed := output(t, command(t.Context(), root, line[0], line[1:]...)); !strings.Contains(printed, `{"sku":"tea"}`) || runs.Load() != 1 || sent.Load() != 2 {
				t.Errorf("%d requests ran %d times, and it printed %q", sent.Load(), runs.Load(), printed)
			}
		})
	}
}

func TestREADMEShowsTheDemosOwnTable(t *testing.T) {
	screen := output(t, command(t.Context(), t.TempDir(), filepath.Join(bin, "idem"), "demo"))
	if table := strings.Split(screen, "\n\n")[1]; !strings.Contains(read(root, "README.md"), table) || strings.Count(screen, "\n") > 24 {
		t.Errorf("the demo prints:\n%s", screen)
	}
}

func TestDocsNameEveryCodeAndLinkToWhatExists(t *testing.T) {
	for _, code := range regexp.MustCompile(`Code = "(.*)"`).FindAllStringSubmatch(read(root, "errors.go"), -1) {
		if !strings.Contains(read(root, "docs/errors.md"), "| `"+code[1]+"` |") {
			t.Errorf("the code %s is not documented", code[1])
		}
	}
	for _, page := range pages() {
		for _, link := range regexp.MustCompile(`\]\(([^:)#]+)[)#]`).FindAllStringSubmatch(read(page), -1) {
			if _, err := os.Stat(filepath.Join(filepath.Dir(page), link[1])); err != nil {
				t.Errorf("%s: %v", page, err)
			}
		}
	}
}
