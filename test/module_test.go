//go:build unix

package integration_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestImportsPointInward(t *testing.T) {
	const guard = `^idem/(idemhttp|idemhttp/adapter|keysyntax|idemgrpc/grpccode)$|/httpsnoop$|/brotli|/klauspost/compress|/go-jose/|^golang.org/x/text/|` +
		`^idem/internal/(httpsyntax|cached|verify|verify/jwtauth|verify/webhook|fingerprint/xmlpath)$`
	for pkg, allowed := range map[string]string{
		".":                   `^$`,
		"./store/memstore":    `^idem/store/memstore$`,
		"./lock/locktest":     `^idem/lock/locktest$`,
		"./lock/zklock":       `^idem/lock/zklock$|^github.com/go-zookeeper/`,
		"./store/storetest":   `^idem/store/storetest$`,
		"./store/sqlitestore": `^idem/store/sqlitestore$|^github.com/ncruces/|^golang.org/x/sys/`,
		"./store/redisstore":  `^idem/store/redisstore$|^github.com/redis/rueidis|^golang.org/x/(sys|sync)/`,
		"./store/pgstore":     `^idem/store/pgstore$|^github.com/jackc/|^golang.org/x/`,
		"./store/mysqlstore":  `^idem/store/mysqlstore$|^github.com/go-sql-driver/|^filippo.io/edwards25519`,
		"./idemhttp":          guard,
		"./idemecho":          guard + `|^idem/idemecho$|^github.com/labstack/`,
		"./idemgin":           guard + `|^idem/idemgin$|/gin-|/go-playground/|/mimetype|/go-urn|/go-isatty|/go-toml/|/ugorji/|^golang.org/x/|/protobuf/|/yaml`,
		"./idemfiber":         guard + `|^idem/idemfiber$|/gofiber/|/valyala/|/mattn/|/uuid$|/msgp/|/fwd$|/go-brrr|^golang.org/x/`,
		"./idemgrpc":          `^idem/(idemgrpc|keygen|keysyntax)|^github.com/(google/uuid|gofrs/flock)$|^google.golang.org/|^golang.org/x/`,
		"./store/cryptstore":  `^idem/store/cryptstore$|^golang.org/x/(crypto|sys)/`,
		"./idemprom":          `^idem/(idemprom|internal/cached|internal/census)$|/prometheus/|/beorn7/|/xxhash/|/goautoneg$|/protobuf/|/yaml/|^golang.org/x/sys/`,
		"./idemotel":          `^idem/idemotel$|^go.opentelemetry.io/otel/|/xxhash/`,
		"./idemadmin":         guard + `|^idem/(idemadmin|internal/census)$`,
		"./idemmq":            `^idem/idemmq$`,
		"./idemsql":           `^idem/(idemsql|idemsql/sqldriver)$`,
		"./idemclient":        `^idem/(idemclient|keygen)$|^github.com/(google/uuid|gofrs/flock)$|^golang.org/x/sys/`,
	} {
		listed := output(t, command(t.Context(), root, "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", pkg))
		for dependency := range strings.FieldsSeq(strings.ReplaceAll(listed, module, "idem")) {
			if !regexp.MustCompile(`^idem$|^idem/internal/(budget|fingerprint|sqlkit|deadline|drain|observers)$|^idem/(backoff|wire|lock|caller|store/storekit|store/storekit/lockqueue)$|` + allowed).MatchString(dependency) {
				t.Errorf("%s links %s", pkg, dependency)
			}
		}
	}
}

// What one of idem's adapters needs, an outsider's adapter needs too.
func TestAdaptersImportNothingInternal(t *testing.T) {
	listed := output(t, command(t.Context(), root, "go", "list", "-f", `{{.ImportPath}}: {{join .Imports " "}}`,
		"./idemgin", "./idemecho", "./idemfiber", "./idemgrpc/...", "./idemclient", "./idemmq",
		"./idemmq/idemamqp", "./idemmq/idemkafka", "./idemmq/idemnats", "./idemmq/idemwatermill"))
	for line := range strings.Lines(listed) {
		if strings.Contains(line, " "+module+"/internal/") {
			t.Errorf("an adapter imports an internal package: %s", line)
		}
	}
}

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

func TestStrangerInstallsAndImportsFromGit(t *testing.T) {
	testkit.Need(t, "git")
	repository, installed, elsewhere, scratch, shop := t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()
	downloads := strings.TrimSpace(output(t, command(t.Context(), root, "go", "env", "GOMODCACHE"))) + "/cache/download"
	proxy := strings.TrimSpace(output(t, command(t.Context(), root, "go", "env", "GOPROXY")))
	git := []string{"git", "--git-dir", repository, "--work-tree", root, "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"}
	example := regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(read(root, "README.md"))[1]
	testkit.Check(os.WriteFile(filepath.Join(shop, "main.go"), []byte(strings.Replace(readmeProgram, "EXAMPLE", example, 1)), 0o600))
	var printed string
	for _, args := range [][]string{
		{"git", "init", "--quiet", "--bare", "--initial-branch", "main", repository},
		append(git, "add", "--all"),
		append(git, "commit", "--quiet", "--no-verify", "--message", "the working tree"),
		{"go", "install", "-trimpath", module + "/cmd/idem@main"},
		{"go", "mod", "init", "shop"},
		{"go", "get", module + "@main"},
		{"go", "mod", "tidy"},
		{"go", "run", "-trimpath", "."},
	} {
		cmd := command(t.Context(), shop, args[0], args[1:]...)
		// A module cache of its own keeps the throwaway version out of the user's.
		cmd.Env = append(cmd.Env, "GOBIN="+installed, "GOMODCACHE="+scratch, "GOFLAGS=-modcacherw", "GOPROXY=file://"+downloads+","+proxy,
			"GOPRIVATE="+module, "GOSUMDB=off", "GIT_ALLOW_PROTOCOL=file",
			"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
		printed = output(t, cmd)
	}
	if printed != "paid\n200 []\n200 [true]\n<nil>\n" {
		t.Errorf("the README's example printed %q", printed)
	}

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
