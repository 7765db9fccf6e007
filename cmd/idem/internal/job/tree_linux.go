package job

import (
	"os"
	"slices"
	"syscall"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// executable returns a path that still starts this program after an upgrade has replaced its file.
// The guardian is then not named idem either, so it survives "killall -9 idem" and can do its job.
func executable() (string, error) { return "/proc/self/exe", nil }

// adoptOrphans makes this process the new parent of any descendant whose own parent ends. Without that, a process
// that detaches itself with a double fork would become a child of init, and could not be found.
func adoptOrphans() error { return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) }

// commandAttributes give the command a process group of its own. The kernel kills the command
// when the guardian dies, which matters if the process that holds the lock is killed with it.
func commandAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// list returns the living descendants of the root, in whatever process group or session they are.
func (t processTree) list() []process {
	self, err := procfs.Self()
	if err != nil || self.PID != os.Getpid() {
		return t.listGroup() // /proc is that of another PID namespace, so its ids mean other processes here
	}
	all, err := procfs.AllProcs()
	if err != nil {
		return t.listGroup()
	}
	children := map[int][]procfs.ProcStat{}
	for _, p := range all {
		stat, err := p.Stat()
		if err == nil && !slices.Contains(t.except, stat.PID) { // it fails for a process that has just ended
			children[stat.PPID] = append(children[stat.PPID], stat)
		}
	}
	var found []process
	for parents := []int{t.root}; len(parents) > 0; parents = parents[1:] {
		for _, child := range children[parents[0]] {
			parents = append(parents, child.PID)
			// A process also shows as a zombie when only its first thread has ended.
			if child.State != "Z" || child.NumThreads > 1 {
				found = append(found, process{pid: child.PID, group: child.PGRP, name: child.Comm})
			}
		}
		delete(children, parents[0]) // /proc is not read atomically, so a reused id could form a cycle
	}
	return found
}
