//go:build unix

package integration_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

// account is one user, who runs idem in several directories.
type account struct {
	*testing.T
	home string
	up   *upstream
}

func newAccount(t *testing.T) *account {
	t.Parallel()
	return &account{t, t.TempDir(), newUpstream(t, nil)}
}

func (a *account) dir() string { return testkit.Must(filepath.EvalSymlinks(a.TempDir())) }

func (a *account) idem(dir string, args ...string) *exec.Cmd {
	cmd := command(a.Context(), dir, filepath.Join(bin, "idem"), args...)
	cmd.Env = append(cmd.Env, "XDG_STATE_HOME=", "HOME="+a.home, "PWD="+dir)
	return cmd
}

// pay starts a gateway, sends it one key, stops it, and returns its log.
func (a *account) pay(dir string, more ...string) string {
	a.Helper()
	gateway := testkit.Launch(a.T, a.idem(dir, serveArgs(a.up, more...)...))
	defer gateway.Kill()
	if answer := testkit.Post(a.T, gateway.URL, "k", "{}"); answer.Status != 201 {
		a.Fatalf("got %+v", answer)
	}
	return gateway.Logs.String()
}

func (a *account) wantRuns(want int) {
	a.Helper()
	if runs := a.up.count("k"); runs != want {
		a.Errorf("the request ran %d times, want %d", runs, want)
	}
}

func (a *account) wantText(text string, parts ...string) {
	a.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			a.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// refused returns what a command says as it fails.
func (a *account) refused(cmd *exec.Cmd) string {
	a.Helper()
	var said testkit.Log
	cmd.Stderr = &said
	testkit.Check(cmd.Start())
	testkit.Eventually(a.T, "a message", func() bool { return said.String() != "" })
	if !strings.HasPrefix(said.String(), "idem: ") {
		a.Fatalf("%v was not refused:\n%s", cmd.Args, &said)
	}
	if cmd.Wait() == nil {
		a.Errorf("%v succeeded", cmd.Args)
	}
	return said.String()
}

func (a *account) wantEmpty(dir string) {
	a.Helper()
	if entries := testkit.Must(os.ReadDir(dir)); len(entries) > 0 {
		a.Errorf("%s has %v", dir, entries)
	}
}

func TestGatewayInAnotherDirectoryKeepsItsStore(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"default": nil, "relative": {"--store", "sqlite:./idem.db"}} {
		t.Run(name, func(t *testing.T) {
			a := newAccount(t)
			first, second := a.dir(), a.dir()
			a.wantText(a.pay(first, flags...), `"store":"sqlite:`+first+`/idem.db"`)
			a.wantText(a.pay(second, flags...), `"store":"sqlite:`+first+`/idem.db"`, second+"/idem.db")
			a.pay(second, append(flags, "--listen", "localhost:0", "--upstream", strings.Replace(a.up.URL, "127.0.0.1", "localhost", 1)+"/")...)
			a.wantRuns(1)
			a.wantEmpty(second)

			a.up = newUpstream(t, nil) // another API has a store of its own
			a.wantText(a.pay(second, flags...), `"store":"sqlite:`+second+`/idem.db"`)
			a.wantRuns(1)
		})
	}
}

func TestLinkToANewReleaseKeepsTheStore(t *testing.T) {
	a := newAccount(t)
	current := filepath.Join(a.dir(), "current")
	for range 2 {
		testkit.Check(os.Symlink(a.dir(), current))
		a.pay(current)
		testkit.Check(os.Remove(current))
	}
	a.wantRuns(1)
}

func TestStoreWithoutANoteOpens(t *testing.T) {
	a := newAccount(t)
	old, settings := a.dir(), a.dir()
	a.pay(old, "--store", "sqlite:"+old+"/idem.db") // an absolute path leaves no note
	a.wantEmpty(a.home)
	a.pay(old)
	a.pay(a.dir())
	a.wantRuns(1)

	file := filepath.Join(settings, "idem.yaml")
	testkit.Check(os.WriteFile(file, []byte("store: sqlite:shop.db\nupstream: "+a.up.URL), 0o600))
	a.pay(settings, "--store", "sqlite:"+settings+"/shop.db")
	elsewhere := a.dir()
	a.pay(elsewhere, "--config", file)
	a.wantRuns(2)
	a.wantText(output(t, a.idem(elsewhere, "migrate", "--config", file)), settings+"/shop.db")
	a.wantText(output(t, a.idem(elsewhere, "config", "check", file)), settings+"/shop.db")
	a.wantText(output(t, a.idem(elsewhere, "keys", "list", "--state", "done", "--config", file)), "done")
	output(t, a.idem(elsewhere, "lock", "job", "--config", file, "--", "true"))
	a.wantEmpty(elsewhere)
}

func TestChoiceBetweenTwoStoresIsRefused(t *testing.T) {
	a := newAccount(t)
	first, second := a.dir(), a.dir()
	a.pay(first)
	output(t, a.idem(second, "migrate", "--store", "sqlite:idem.db"))
	a.wantText(a.refused(a.idem(second, serveArgs(a.up)...)), first+"/idem.db", second+"/idem.db")
	a.pay(second, "--store", "sqlite:"+first+"/idem.db")
	a.wantRuns(1)

	// A gateway on another address that has a file of its own is not held up.
	a.wantText(a.pay(second, "--listen", "localhost:0"), `"store":"sqlite:`+second)
	a.wantText(a.pay(a.dir()), `"store":"sqlite:`+first)
}

func TestStoreThatWasMovedOrDeleted(t *testing.T) {
	a := newAccount(t)
	first, moved, elsewhere := a.dir(), filepath.Join(a.dir(), "moved"), a.dir()
	a.pay(first)
	testkit.Check(os.Rename(first, moved))
	a.wantText(a.refused(a.idem(elsewhere, serveArgs(a.up)...)), first+"/idem.db", elsewhere+"/idem.db")
	a.pay(moved)
	a.pay(elsewhere)
	a.wantRuns(1)

	testkit.Check(os.RemoveAll(moved))
	note := regexp.MustCompile(`delete the note (.*)`).FindStringSubmatch(a.refused(a.idem(elsewhere, serveArgs(a.up)...)))
	testkit.Check(os.Remove(note[1]))
	a.wantText(a.pay(elsewhere), "created a new, empty store")
	a.wantRuns(2)
}

func TestHomeThatCannotBeWrittenCreatesNoStoreByARelativePath(t *testing.T) {
	a := newAccount(t)
	a.home = os.DevNull
	dir := a.dir()
	a.wantText(a.refused(a.idem(dir, serveArgs(a.up)...)), "--store sqlite:"+dir+"/idem.db", "XDG_STATE_HOME")
	a.wantEmpty(dir)
	a.pay(dir, "--store", "sqlite:"+dir+"/idem.db")
	a.pay(dir)
	a.wantRuns(1)
}

func TestLockByARelativePathIsNotTakenInTwoDirectories(t *testing.T) {
	a := newAccount(t)
	first, second := a.dir(), a.dir()
	lock := func(dir, name string) *exec.Cmd {
		return a.idem(dir, "lock", name, "--store", "sqlite:locks.db", "--", "true")
	}
	output(t, lock(first, "backup"))
	a.wantText(a.refused(lock(second, "backup")), first+"/locks.db", second+"/locks.db")
	a.wantEmpty(second)
	output(t, lock(second, "another"))
	testkit.Check(os.RemoveAll(first))
	output(t, lock(second, "backup"))
}
