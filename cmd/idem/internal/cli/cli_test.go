package cli_test

import (
	"net"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/cmd/idem/internal/cli"
	"github.com/idem/idem/internal/testkit"
)

func run(t *testing.T, line string, environment ...string) (status int, stdout, stderr string) {
	t.Helper()
	var out, errs strings.Builder
	environment = append([]string{"XDG_STATE_HOME=" + t.TempDir()}, environment...)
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
		"config check good.yaml":         {0, `POST /pay +key \(optional\) +- +7d +hold`},
		"config check --config good.yaml --require-key --scope header:A --scope-trusted": {0, `any other +key \(required for POST and PATCH\) +header:A \(trusted\) +24h`},

		"keygen":                                      {0, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f-]{21}\n$`},
		"keygen --v7 -n 2":                            {0, `^([0-9a-f-]{14}7[0-9a-f-]{21}\n){2}$`},
		"keygen --kind Compact":                       {0, `^[0-9a-f]{32}\n$`},
		"keygen --kind business order-42":             {0, `^order-42-\d{8}T\d{6}Z-\w{16}\n$`},
		"keygen --kind hash a b":                      {0, `^[0-9a-f]{64}\n$`},
		"keygen --kind sequence T- --start 9 -n 2":    {0, "^T-9\nT-10\n$"},
		"keygen --kind sequence T- --state good.yaml": {1, "good.yaml: it must hold one number"},
		"keygen --kind sequence T1 --state new.seq":   {2, "ends in a digit"},
		"keygen --kind sequence T-":                   {2, "start value or a state file"},
		"keygen --kind business":                      {2, "takes one argument: an id"},
		"keygen --kind hash":                          {2, "at least one part"},
		"keygen --kind ulid":                          {2, "not one of: uuid"},
		"keygen --start 1":                            {2, "go with --kind sequence"},

		"config check bad.yaml":                           {1, `^idem: bad.yaml:2: lease: "soon" is not a duration`},
		"config check missing.yaml":                       {1, "missing.yaml: .*no such file"},
		"config check good.yaml --tls-cert a --tls-key b": {1, "tls_cert a .*no such file"},
		"serve --config bad.yaml":                         {1, "bad.yaml:2"},
		serve + "--store sqlite:damaged.db":               {1, "damaged.db: its file is damaged"},
		serve + "--listen " + taken.Addr().String():       {1, taken.Addr().String() + ": address already in use.*--listen"},
		serve + "--admin-listen " + taken.Addr().String(): {1, "address already in use.*--admin-listen off"},

		"migrate":                            {2, "no store is set"},
		"migrate --store sqlite:migrated.db": {0, "sqlite:/.*/migrated.db is up to date"},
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
