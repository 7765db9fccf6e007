//go:build linux

package integration_test

import (
	"debug/elf"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/internal/testkit"
)

func secondsIn(text, pattern string) time.Duration {
	return time.Duration(testkit.Must(strconv.Atoi(regexp.MustCompile(pattern).FindStringSubmatch(text)[1]))) * time.Second
}

func TestDistGivesAStaticProgramAndAPackageThatServes(t *testing.T) {
	testkit.Need(t, "dpkg-deb")
	dir := t.TempDir()
	shell(t, root, "VERSION=v1.2.3-rc1 SOURCE_DATE_EPOCH=1800000000 DIST="+dir+" TARGETS=linux/"+runtime.GOARCH+" deploy/dist", 0, ".deb")
	shell(t, dir, "sha256sum --check SHA256SUMS && tar -xzf *.tar.gz && dpkg-deb --extract *.deb installed && cmp idem_*/idem installed/usr/bin/idem", 0, ".tar.gz: OK")
	shell(t, dir, "dpkg-deb --field *.deb Version && installed/usr/bin/idem version", 0, "1.2.3~rc1\nidem v1.2.3-rc1 ")
	for module := range strings.SplitSeq(shell(t, dir, "cat idem_*/THIRD-PARTY", 0, "github.com/spf13/cobra"), "\n======== ") {
		if name, licence, _ := strings.Cut(module, "\n"); strings.Contains(name, "@") && len(licence) < 200 {
			t.Errorf("the licence of %s is missing", name)
		}
	}
	program := filepath.Join(dir, "installed/usr/bin/idem")
	file := testkit.Must(elf.Open(program))
	defer file.Close()
	if libraries := testkit.Must(file.ImportedLibraries()); len(libraries) > 0 {
		t.Errorf("it needs %q", libraries)
	}

	unit, settings := read(dir, "installed/usr/lib/systemd/system/idem.service"), filepath.Join(dir, "installed/etc/idem/idem.yaml")
	c := testkit.Must(config.Load(config.Input{File: settings}))
	if secondsIn(unit, `TimeoutStopSec=(\d+)`) <= c.ShutdownTimeout || !strings.Contains(unit, "ExecStart=/usr/bin/idem serve --config /etc/idem/idem.yaml\n") {
		t.Errorf("the unit does not start it, or cuts off a stop of %v", c.ShutdownTimeout)
	}
	gateway := testkit.Launch(t, command(t.Context(), dir, program, serveArgs(newUpstream(t, nil), "--config", settings, "--store", "sqlite:idem.db", "--spool-dir", dir)...))
	first := testkit.Post(t, gateway.URL, "k", "{}").WantFresh(t, 201)
	testkit.Post(t, gateway.URL, "k", "{}").WantReplayOf(t, first)
}

func TestPodHasValidSettingsAndTimeToStop(t *testing.T) {
	pod, variables := read(root, "deploy/kubernetes/sidecar.yaml"), []string{"IDEM_STORE=postgres://db/shop", "IDEM_ADMIN_TOKEN=t"}
	for _, found := range regexp.MustCompile(`name: (IDEM_\w+), value: "(.*)"`).FindAllStringSubmatch(pod, -1) {
		variables = append(variables, found[1]+"="+found[2])
	}
	c := testkit.Must(config.Load(config.Input{Environment: variables}))
	if len(c.Warnings) > 0 || secondsIn(pod, `terminationGracePeriodSeconds: (\d+)`) <= secondsIn(pod, `sleep: \{seconds: (\d+)`)+c.ShutdownTimeout {
		t.Errorf("it warns %q, or cuts off a stop of %v", c.Warnings, c.ShutdownTimeout)
	}
}
