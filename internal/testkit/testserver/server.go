//go:build unix

package testserver

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// ErrMissing marks a server that is not installed.
var ErrMissing = errors.New("is not installed: run make tools")

// Server is a running process, with those that it needs.
type Server struct {
	Address string
	Dir     string
	// Others are stopped with it.
	Others []*Server

	program string
	args    []string
	owner   *syscall.Credential
	ready   func(context.Context) error
	cmd     *exec.Cmd
	exited  chan struct{}
}

// find prefers the builds that make tools installs: Debian's mysqld is MariaDB.
func find(program string) (string, error) {
	_, source, _, _ := runtime.Caller(0)
	for _, pattern := range []string{filepath.Join(source, "../../../../bin/servers", program, "bin"), "/usr/lib/postgresql/*/bin"} {
		if found, _ := filepath.Glob(filepath.Join(pattern, program)); len(found) > 0 {
			return found[len(found)-1], nil
		}
	}
	for _, name := range []string{program, "/usr/sbin/" + program} {
		path, err := exec.LookPath(name)
		if target, _ := filepath.EvalSymlinks(path); err == nil && (program != "mysqld" || filepath.Base(target) == program) {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s %w", program, ErrMissing)
}

// FreeAddress returns a loopback address that nothing listens on. Its port is
// below those that the system hands to connections, which could take it meanwhile.
func FreeAddress() string {
	for {
		address := "127.0.0.1:" + strconv.Itoa(10_000+rand.IntN(20_000))
		if socket, err := new(net.ListenConfig).Listen(context.Background(), "tcp", address); err == nil && socket.Close() == nil {
			return address
		}
	}
}

// prepare makes a directory, which belongs to nobody if the program refuses to run as root.
func prepare(program string, refusesRoot bool) (s *Server, err error) {
	s = &Server{Address: FreeAddress()}
	s.program, err = find(program)
	if err != nil {
		return nil, err
	}
	s.Dir, err = os.MkdirTemp("", "idem-"+program+"-")
	if err != nil || !refusesRoot || os.Geteuid() != 0 {
		return s, err
	}
	nobody, err := user.Lookup("nobody")
	if err != nil {
		return nil, err
	}
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	s.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	return s, os.Chown(s.Dir, uid, gid)
}

// Port returns the port of the server's address.
func (s *Server) Port() string {
	_, port, _ := net.SplitHostPort(s.Address)
	return port
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Dir, cmd.SysProcAttr = s.Dir, &syscall.SysProcAttr{Credential: s.owner}
	EndWithParent(cmd.SysProcAttr)
	return cmd
}

func (s *Server) setUp(program string, args ...string) error {
	if output, err := s.command(program, args...).CombinedOutput(); err != nil {
		return errors.Join(fmt.Errorf("%s: %w\n%s", program, err, output), os.RemoveAll(s.Dir))
	}
	return nil
}

func (s *Server) launch(ready func(context.Context) error, args ...string) (*Server, error) {
	s.args, s.ready = args, ready
	if err := s.Start(); err != nil {
		s.Stop()
		return nil, err
	}
	return s, nil
}

// Start starts the process, also again after Kill, and waits until it serves.
func (s *Server) Start() error {
	logPath := filepath.Join(s.Dir, "output.log")
	log, err := os.Create(logPath)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd, exited := s.command(s.program, s.args...), make(chan struct{})
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	s.cmd, s.exited = cmd, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // servers are ended by signals
	}()
	if err := s.await(s.ready); err != nil {
		output, _ := os.ReadFile(logPath) // only to explain err
		return fmt.Errorf("%s did not start: %w\n%s", s.program, err, output)
	}
	return nil
}

func (s *Server) await(condition func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for {
		err := condition(ctx)
		if err == nil {
			return nil
		}
		select {
		case <-s.exited:
			return err
		case <-ctx.Done():
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Kill ends the process as a crash would, and keeps its data.
func (s *Server) Kill() {
	if s.cmd == nil {
		return
	}
	signal := syscall.SIGKILL
	if filepath.Base(s.program) == "postgres" {
		signal = syscall.SIGQUIT // which takes its children down too, with no checkpoint
	}
	_ = s.cmd.Process.Signal(signal) // it may have ended already
	<-s.exited
}

// Stop ends the server and deletes its data.
func (s *Server) Stop() {
	s.Kill()
	_ = os.RemoveAll(s.Dir) // it is in the temporary directory
	for _, other := range s.Others {
		other.Stop()
	}
}
