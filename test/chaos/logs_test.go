//go:build unix

package chaos_test

import (
	"encoding/json"
	"strings"
)

// logEntry is a line in the log of a gateway or of stepservice.
type logEntry struct {
	Msg, Key, Step, Result string
	StepKey                string `json:"step_key"`
}

// isStoreFailure reports whether an outcome was left to a background write, which is lost if its process is killed.
func (e logEntry) isStoreFailure() bool {
	return strings.HasPrefix(e.Msg, "the store did not take the outcome")
}

// logEntries returns the JSON lines that the crowd's processes have logged.
func (c *crowd) logEntries() (entries []logEntry) {
	for _, p := range c.processes {
		for line := range strings.Lines(p.log()) {
			var entry logEntry
			if json.Unmarshal([]byte(line), &entry) == nil {
				entries = append(entries, entry)
			}
		}
	}
	return entries
}

// noteStoreFailures marks the keys for which a gateway has logged a store failure, and returns how many failures there were.
func (c *crowd) noteStoreFailures() (failures int) {
	for _, entry := range c.logEntries() {
		if entry.isStoreFailure() {
			c.of(entry.Key).storeFailed = true
			failures++
		}
	}
	return failures
}
