package cli_test

import (
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/cli"
	"github.com/idem/idem/internal/testkit"
)

func run(t *testing.T, line string, environment ...string) (status int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	status = cli.Run(t.Context(), cli.Process{Args: strings.Fields(line), Environment: environment, Stdout: &out, Stderr: &errs})
	return status, out.String(), errs.String()
}

func TestExitStatusAndMessage(t *testing.T) {
	t.Chdir(t.TempDir())
	testkit.Check(os.WriteFile("good.yaml", []byte("upstream: http://127.0.0.1:3000\nroutes:\n- match: POST /pay\n  retention: 7d\n"), 0o600))
	testkit.Check(os.WriteFile("bad.yaml", []byte("upstream: http://127.0.0.1:3000\nlease: soon\n"), 0o600))
	testkit.Check(os.WriteFile("damaged.db", []byte(strings.Repeat("damaged ", 99)), 0o600))
	taken := testkit.Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer taken.Close()
	const serve = "serve --config good.yaml --listen 127.0.0.1:0 --admin-listen off "
	for line, want := range map[string]struct {
		status int
		text   string
	}{
		"":                               {0, `Examples:\s+idem demo`},
		"help serve":                     {0, `(?s)Examples:.*--require-key`},
		"version":                        {0, `^idem \S+ go1`},
		"--version":                      {0, `^idem \S+ go1`},
		"completion bash":                {0, "complete .* idem"},
		"__complete serve --on-failure=": {0, "hold\nrerun"},
		"config check good.yaml":         {0, `POST /pay +optional +- +7d +hold`},
		"config check --config good.yaml --require-key --scope header:A --scope-trusted": {0, `any other +required +header:A \(trusted\) +24h`},

		"config check bad.yaml":                           {1, `^idem: bad.yaml:2: lease: "soon" is not a duration`},
		"config check missing.yaml":                       {1, "missing.yaml: .*no such file"},
		"config check good.yaml --tls-cert a --tls-key b": {1, "tls_cert a .*no such file"},
		"serve --config bad.yaml":                         {1, "bad.yaml:2"},
		serve + "--store sqlite:damaged.db":               {1, "damaged.db: its file is damaged"},
		serve + "--listen " + taken.Addr().String():       {1, taken.Addr().String() + ": address already in use.*--listen"},
		serve + "--admin-listen " + taken.Addr().String(): {1, "address already in use.*--admin-listen off"},

		"migrate":                            {2, "no store is set"},
		"migrate --store sqlite:migrated.db": {0, "sqlite:migrated.db is up to date"},
		"sevre":                              {2, `(?s)unknown command.*serve`},
		"serve":                              {2, `(?s)no upstream.*idem serve --help`},
		"serve --upstrem x":                  {2, "unknown flag: --upstrem"},
		"serve extra":                        {2, "extra"},
		serve + "--on-failure retry":         {2, "--on-failure: .* hold, rerun"},
		serve + "--admin-token t":            {2, "unknown flag"},
		"config":                             {2, "needs a subcommand"},
		"config chekc":                       {2, "chekc"},
		"completion tcsh":                    {2, "tcsh"},
	} {
		status, stdout, stderr := run(t, line)
		said := map[bool]string{true: stdout, false: stderr}[want.status == 0]
		if status != want.status || !regexp.MustCompile(want.text).MatchString(said) {
			t.Errorf("idem %s: status %d, want %d with %q\n%s%s", line, status, want.status, want.text, stdout, stderr)
		}
	}
	if _, err := os.Stat("idem.db"); err == nil {
		t.Error("a command that failed created a store")
	}
	if status, _, stderr := run(t, "config check", "IDEM_CONFIG=good.yaml", "IDEM_STORE=memory:"); status != 0 || !strings.Contains(stderr, "forgets every key") {
		t.Errorf("status %d with %q", status, stderr)
	}
}
