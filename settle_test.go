package idem

import (
	"os"
	"strings"
	"testing"
)

// markdown returns the row as docs/guarantees.md shows it.
func (r *rule) markdown() string {
	outcomes := map[Outcome]string{
		WorkCrashed: "crashed", WorkUncertain: "is uncertain", WorkSucceeded: "succeeded", WorkFailed: "failed",
		WorkInconclusive: "is inconclusive", WorkRefused: "was refused",
	}
	conditions := map[fact]string{
		0:                           "",
		saidRetryable:               "It said that it is retryable",
		interrupted:                 "It had been cancelled",
		stepInDoubt:                 "One of its steps failed",
		stepped:                     "It has a finished step",
		underHold | returnedRefusal: "The policy is `hold`, and the error is a refusal that invites a retry",
		underHold:                   "The policy is `hold`",
	}
	settlements := map[settlement]string{
		storeResult: "Stored", freeKey: "Freed", allowResume: "Unknown, and a retry resumes it",
		leaveUnknown: "Unknown", leaveUnknownAndWait: "Unknown, and may still be running",
	}
	outcome, answer := "ended in any way", "The work's answer"
	if len(r.outcomes) == 1 {
		outcome = outcomes[r.outcomes[0]]
	}
	if r.refuse {
		answer = "`outcome-unknown`"
	}
	return strings.ReplaceAll("| "+strings.Join([]string{outcome, conditions[r.when], settlements[r.then], answer}, " | ")+" |\n", "|  |", "| |")
}

func TestDocsShowTheSettlementTable(t *testing.T) {
	page, err := os.ReadFile("docs/guarantees.md")
	if err != nil {
		t.Fatal(err)
	}
	var table strings.Builder
	for _, row := range settlementTable {
		table.WriteString(row.markdown())
	}
	if !strings.Contains(string(page), "|---|\n"+table.String()+"\n") {
		t.Errorf("docs/guarantees.md does not have these rows:\n%s", &table)
	}
}

func TestSettlementTableKeepsThePromises(t *testing.T) {
	used := map[*rule]bool{}
	for outcome := range WorkContinues {
		for facts := range underHold << 1 {
			row := findRule(outcome, facts)
			used[row] = true
			hasNoAnswer := outcome == WorkCrashed || outcome == WorkUncertain
			mayHaveActed := facts&(interrupted|stepped|stepInDoubt) != 0 || outcome == WorkSucceeded || outcome == WorkInconclusive ||
				outcome == WorkFailed && facts&underHold != 0
			if row.then == freeKey && (hasNoAnswer || mayHaveActed && facts&saidRetryable == 0) {
				t.Errorf("outcome %d with the facts %06b frees the key", outcome, facts)
			}
			if row.then == storeResult && outcome != WorkSucceeded && (outcome != WorkFailed || facts != underHold) {
				t.Errorf("outcome %d with the facts %06b is stored", outcome, facts)
			}
		}
	}
	if len(used) != len(settlementTable) {
		t.Errorf("only %d of the %d rows ever apply", len(used), len(settlementTable))
	}
}
