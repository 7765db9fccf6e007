//go:build unix

package integration_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

// readmeProgram is the README's example, with what a new module needs around it.
const readmeProgram = `package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/store/sqlitestore"
)

func run(ctx context.Context, path string, mux *http.ServeMux, pay http.HandlerFunc) error {
	EXAMPLE
	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/payments", nil)
		r.Header.Set("Idempotency-Key", "k")
		mux.ServeHTTP(w, r)
		fmt.Println(w.Code, w.Header()["Idempotent-Replayed"])
	}
	return engine.Shutdown(ctx)
}

func main() {
	fmt.Println(run(context.Background(), "idem.db", http.NewServeMux(), func(http.ResponseWriter, *http.Request) { fmt.Println("paid") }))
}
`

// stranger has no checkout, and gets idem from a git repository that holds the working tree.
type stranger struct {
	environment []string
	// beforeSplit is a commit in which the adapters are still packages of the root module.
	beforeSplit string
}

func newStranger(t *testing.T) stranger {
	repository := t.TempDir()
	commits := 0
	git := func(args ...string) string {
		cmd := command(t.Context(), repository, "git", append([]string{"-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"}, args...)...)
		// Go orders commits by their time, to the second.
		cmd.Env = append(cmd.Env, fmt.Sprintf("GIT_COMMITTER_DATE=2026-01-%02dT00:00:00Z", commits+1))
		return strings.TrimSpace(output(t, cmd))
	}
	commit := func(message string) {
		git("commit", "--quiet", "--no-verify", "--message", message)
		commits++
	}
	git("init", "--quiet", "--initial-branch", "main")
	git("--work-tree", root, "add", "--all")
	git("checkout", "--", ".")
	git("rm", "--quiet", "--cached", "idem*/go.mod")
	commit("one module")
	beforeSplit := git("rev-parse", "HEAD")
	git("add", "--all")
	commit("the working tree")
	output(t, command(t.Context(), repository, ".ci/pins"))
	git("add", "--all")
	commit("the pins")

	downloads := strings.TrimSpace(output(t, command(t.Context(), root, "go", "env", "GOMODCACHE"))) + "/cache/download"
	proxy := strings.TrimSpace(output(t, command(t.Context(), root, "go", "env", "GOPROXY")))
	// A module cache of its own keeps the throwaway versions out of the user's.
	return stranger{beforeSplit: beforeSplit, environment: []string{
		"GOMODCACHE=" + t.TempDir(), "GOFLAGS=-modcacherw -trimpath", "GOPROXY=file://" + downloads + "," + proxy,
		"GOPRIVATE=" + module, "GOSUMDB=off", "GIT_ALLOW_PROTOCOL=file",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}}
}

// goIn runs the go command in dir, which is also where it installs programs.
func (s stranger) goIn(t *testing.T, dir string, args ...string) string {
	t.Helper()
	cmd := command(t.Context(), dir, "go", args...)
	cmd.Env = slices.Concat(cmd.Env, s.environment, []string{"GOBIN=" + dir})
	return output(t, cmd)
}

// newModule returns the directory of a module that has one file.
func (s stranger) newModule(t *testing.T, source string) string {
	t.Helper()
	dir := t.TempDir()
	testkit.Check(os.WriteFile(filepath.Join(dir, "main.go"), []byte(source), 0o600))
	s.goIn(t, dir, "mod", "init", "shop")
	return dir
}

func importing(path string) string { return fmt.Sprintf("package shop\n\nimport _ %q\n", path) }

func TestStrangerInstallsAndImportsFromGit(t *testing.T) {
	testkit.Need(t, "git")
	s := newStranger(t)
	t.Run("the command", s.installsTheCommand)
	t.Run("the README's example", s.runsTheREADMEsExample)
	t.Run("an upgrade from before the split", s.upgradesFromBeforeTheSplit)
	for _, dir := range adapterModules {
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			shop := s.newModule(t, importing(module+"/"+dir))
			s.goIn(t, shop, "get", module+"/"+dir+"@main")
			s.goIn(t, shop, "build")
		})
	}
}

func (s stranger) runsTheREADMEsExample(t *testing.T) {
	example := regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(read(root, "README.md"))[1]
	shop := s.newModule(t, strings.Replace(readmeProgram, "EXAMPLE", example, 1))
	s.goIn(t, shop, "get", module+"@main")
	s.goIn(t, shop, "mod", "tidy")
	if printed := s.goIn(t, shop, "run", "."); printed != "paid\n200 []\n200 [true]\n<nil>\n" {
		t.Errorf("the README's example printed %q", printed)
	}
	libraries := regexp.MustCompile(`gin-gonic|labstack|gofiber|fasthttp|gorm|nats-io|rabbitmq|franz-go|watermill`)
	for line := range strings.Lines(s.goIn(t, shop, "mod", "graph")) {
		if libraries.MatchString(line) {
			t.Errorf("a user of net/http has this requirement: %s", line)
		}
	}
}

// The upgrade must raise the root module too, or both modules would hold the package.
func (s stranger) upgradesFromBeforeTheSplit(t *testing.T) {
	const adapter = module + "/idemmq/idemnats"
	shop := s.newModule(t, importing(adapter))
	providedBy := func() string { return strings.TrimSpace(s.goIn(t, shop, "list", "-f", "{{.Module.Path}}", adapter)) }
	library := regexp.MustCompile(`(github.com/nats-io/nats.go) (\S+)`).FindStringSubmatch(read(root, "idemmq/idemnats/go.mod"))
	s.goIn(t, shop, "get", adapter+"@"+s.beforeSplit, library[1]+"@"+library[2])
	if before := providedBy(); before != module {
		t.Fatalf("before the upgrade, the package comes from %s", before)
	}
	s.goIn(t, shop, "get", adapter+"@main")
	s.goIn(t, shop, "build")
	if after := providedBy(); after != adapter {
		t.Errorf("after the upgrade, the package comes from %s", after)
	}
}

func (s stranger) installsTheCommand(t *testing.T) {
	installed, elsewhere := t.TempDir(), t.TempDir()
	s.goIn(t, installed, "install", module+"/cmd/idem@main")
	idem := filepath.Join(installed, "idem")
	demo := command(t.Context(), elsewhere, idem, "demo")
	demo.Env = []string{"TMPDIR=" + elsewhere, "HOME=" + elsewhere}
	if screen := output(t, demo); !strings.Contains(screen, "4 charges") || len(testkit.Must(os.ReadDir(elsewhere))) > 0 {
		t.Errorf("the demo left files behind, or printed:\n%s", screen)
	}
	if version := output(t, command(t.Context(), elsewhere, idem, "version")); !strings.HasPrefix(version, "idem v0.0.0-") {
		t.Errorf("the version is %s", version)
	}
	gateway := testkit.Launch(t, command(t.Context(), elsewhere, idem, serveArgs(newUpstream(t, nil))...))
	first := testkit.Post(t, gateway.URL, "k", "{}").WantFresh(t, 201)
	testkit.Post(t, gateway.URL, "k", "{}").WantReplayOf(t, first)
}
