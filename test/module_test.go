//go:build unix

package integration_test

import (
	"encoding/json"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

// adapterModules are the directories of the modules that users require beside the root module.
var adapterModules = []string{
	"idemgin", "idemecho", "idemfiber", "idemsql/idemgorm",
	"idemmq/idemnats", "idemmq/idemamqp", "idemmq/idemkafka", "idemmq/idemwatermill",
}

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

// What our adapters, SQL drivers and stores need, somebody else's need too. The SQL stores share internal/sqlkit.
func TestAdaptersDriversAndStoresImportNothingInternal(t *testing.T) {
	packages := []string{"./idemgrpc/...", "./idemmq", "./idemclient", "./idemsql/idempgx", "./store/memstore", "./store/redisstore", "./store/cryptstore", "./lock/zklock"}
	for _, dir := range adapterModules {
		packages = append(packages, "./"+dir+"/...")
	}
	const format = `{{range .Imports}}{{$.ImportPath}} imports {{.}}{{"\n"}}{{end}}`
	for line := range strings.Lines(output(t, command(t.Context(), root, "go", append([]string{"list", "-f", format}, packages...)...))) {
		if strings.Contains(line, " imports "+module+"/internal/") {
			t.Error(line)
		}
	}
}

func TestEveryPublicPackageHasATest(t *testing.T) {
	const format = `{{if and (ne .Name "main") (not .TestGoFiles) (not .XTestGoFiles)}}{{.ImportPath}}{{end}}`
	for untested := range strings.FieldsSeq(output(t, command(t.Context(), root, "go", "list", "-f", format, "work"))) {
		if !strings.Contains(untested, "/internal/") {
			t.Errorf("%s has no test or example", untested)
		}
	}
}

type requirement struct {
	Path, Version string
	Indirect      bool
}

func requirements(t *testing.T, dir string) []requirement {
	t.Helper()
	var file struct{ Require []requirement }
	testkit.Check(json.Unmarshal([]byte(output(t, command(t.Context(), root, "go", "mod", "edit", "-json", path.Join(dir, "go.mod")))), &file))
	return file.Require
}

// The workspace builds with the newest version that any of its modules requires. If a test or the benchmark raised one,
// nothing would test the version that users get, and a command built in the checkout would differ from a release.
func TestWorkspaceBuildsWithTheVersionsThatUsersGet(t *testing.T) {
	for _, dir := range append([]string{"."}, adapterModules...) {
		var want []string
		list := []string{"list", "-m", "-f", "{{.Path}}@{{.Version}}"}
		for _, required := range requirements(t, dir) {
			if required.Path != module && (dir == "." || !required.Indirect) {
				want = append(want, required.Path+"@"+required.Version)
				list = append(list, required.Path)
			}
		}
		for i, selected := range strings.Fields(output(t, command(t.Context(), root, "go", list...))) {
			if selected != want[i] {
				t.Errorf("%s/go.mod requires %s, and the workspace builds with %s", dir, want[i], selected)
			}
		}
	}
}

// A commit from before the split holds the adapter's package too, so Go would refuse the import as ambiguous.
func TestAdapterModulesRequireACommitFromAfterTheSplit(t *testing.T) {
	shallow, err := command(t.Context(), root, "git", "rev-parse", "--is-shallow-repository").Output()
	if err != nil || strings.TrimSpace(string(shallow)) != "false" {
		t.Skip("this checkout lacks the repository's history")
	}
	for _, dir := range adapterModules {
		pinned := regexp.MustCompile(module + ` v\S+-([0-9a-f]{12})\n`).FindStringSubmatch(read(root, dir, "go.mod"))
		if pinned == nil {
			t.Fatalf("%s requires no commit of the root module: run make pins", dir)
		}
		output(t, command(t.Context(), root, "git", "merge-base", "--is-ancestor", pinned[1], "HEAD"))
		output(t, command(t.Context(), root, "git", "cat-file", "-e", pinned[1]+":"+dir+"/go.mod"))
	}
}
