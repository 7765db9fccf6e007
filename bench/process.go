//go:build unix

package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// roleVariable makes this program play one part, in a process of its own, so
// that no side pays for another's heap.
const roleVariable = "BENCH_ROLE"

func playRole(role string) {
	switch role {
	case "plain-proxy":
		servePlainProxy()
	case "fiber-proxy":
		serveFiberProxy()
	default:
		fmt.Println(isolatedRounds[role]())
	}
}

var (
	isolatedRounds = map[string]func() float64{}
	profiling      bool
)

// isolated returns a round that runs in a new process.
func isolated(name string, round func() float64) func() float64 {
	isolatedRounds[name] = round
	return func() float64 {
		if profiling {
			return round()
		}
		stopServer()
		output := must(child(name).Output())
		return must(strconv.ParseFloat(strings.TrimSpace(string(output)), 64))
	}
}

func child(role string, args ...string) *exec.Cmd {
	command := exec.CommandContext(context.Background(), must(os.Executable()), args...)
	command.Env = append(os.Environ(), roleVariable+"="+role)
	command.Stderr = os.Stderr
	return command
}

// startServer runs a role that prints its address, and serves until its input ends.
func startServer(role string, args ...string) (address string, stop func()) {
	command := child(role, args...)
	input, output := must(command.StdinPipe()), must(command.StdoutPipe())
	check(command.Start())
	return strings.TrimSpace(must(bufio.NewReader(output).ReadString('\n'))), func() {
		check(input.Close())
		check(command.Wait())
	}
}

func announceAndWait(address string) {
	fmt.Println(address)
	must(io.Copy(io.Discard, os.Stdin))
}
