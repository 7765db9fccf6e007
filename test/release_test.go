//go:build linux

package integration_test

import (
	"debug/elf"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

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

	// The config package's tests check the unit against these settings.
	unit, settings := filepath.Join(dir, "installed/usr/lib/systemd/system/idem.service"), filepath.Join(dir, "installed/etc/idem/idem.yaml")
	if read(unit) != read(root, "deploy/debian/idem.service") || read(settings) != read(root, "deploy/debian/idem.yaml") {
		t.Error("the package does not hold the unit and the settings of deploy/debian")
	}
	gateway := testkit.Launch(t, command(t.Context(), dir, program, serveArgs(newUpstream(t, nil), "--config", settings, "--store", "sqlite:idem.db", "--spool-dir", dir)...))
	first := testkit.Post(t, gateway.URL, "k", "{}").WantFresh(t, 201)
	testkit.Post(t, gateway.URL, "k", "{}").WantReplayOf(t, first)
}
