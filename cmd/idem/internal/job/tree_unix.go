//go:build unix

package job

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"time"
)

// processTree finds and signals a command's processes. Its method list, which differs between systems, says which they are.
type processTree struct {
	root   int   // the process whose descendants they are
	except []int // descendants of root that do not belong to the command, and neither do theirs
	group  int   // the command's process group; 0 if it is not known
}

type process struct {
	pid, group int
	name       string
}

// futureDescendants returns the tree of the processes that this one starts from now on.
// It may have children already, if a shell has started them and then replaced itself with this program.
func futureDescendants() processTree {
	tree := processTree{root: syscall.Getpid()}
	for _, p := range tree.list() {
		tree.except = append(tree.except, p.pid)
	}
	return tree
}

func (t processTree) isEmpty() bool { return len(t.list()) == 0 }

// signal sends each of the signals once to every process. The command's group is signalled
// as a whole, which also reaches a member that has been forked since the processes were listed.
func (t processTree) signal(signals ...syscall.Signal) {
	processes := t.list()
	inGroup := func(p process) bool { return p.group == t.group }
	for _, number := range signals {
		if slices.ContainsFunc(processes, inGroup) { // an empty group's id may belong to another group by now
			t.signalGroup(number)
		}
		for _, p := range processes {
			if !inGroup(p) {
				_ = syscall.Kill(p.pid, number) // it may have ended
			}
		}
	}
}

func (t processTree) signalGroup(number syscall.Signal) {
	if t.group > 0 {
		_ = syscall.Kill(-t.group, number) // it may have ended
	}
}

// killUntil kills the processes again and again until done reports true, since one of them may fork before it is killed.
// The pauses grow, because a process of another user cannot be killed and may run for long.
func (t processTree) killUntil(done func() bool) {
	for pause := time.Millisecond; !done(); pause = min(pause+pause/4, time.Second) {
		t.signal(syscall.SIGKILL)
		time.Sleep(pause)
	}
}

// String names the first few processes, for a message.
func (t processTree) String() string {
	const most = 10
	var names []string
	processes := t.list()
	for _, p := range processes[:min(len(processes), most)] {
		names = append(names, fmt.Sprintf("%q (%d)", p.name, p.pid))
	}
	if len(processes) > most {
		names = append(names, fmt.Sprintf("and %d more", len(processes)-most))
	}
	return strings.Join(names, ", ")
}

// listGroup returns one entry for the command's whole process group, or none if the group is empty.
func (t processTree) listGroup() []process {
	if t.group <= 0 || syscall.Kill(-t.group, 0) != nil {
		return nil
	}
	return []process{{pid: t.group, group: t.group, name: "process group"}}
}
