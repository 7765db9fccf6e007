package census

import (
	"slices"
	"strconv"

	"github.com/idem/idem"
)

// Describe is [idem.Record.Info] for an operator, who must also learn of a record that cannot be read.
// It reports false for what idem keeps for itself, such as the secret that signs tokens.
func Describe(record *idem.Record) (info idem.Info, readable, shown bool) {
	info, err := record.Info()
	if err == nil {
		return info, true, !slices.Contains([]string{"token-secret", "recover"}, info.Strategy)
	}
	info = idem.Info{ID: record.ID, State: record.State, StartedAt: record.ClaimedAt, StoppedBy: record.LeaseUntil, ExpiresAt: record.ExpiresAt}
	if record.State == idem.Running && !record.LeaseUntil.After(record.ReadAt) {
		info.State = idem.Unknown
	}
	return info, false, true
}

// Labels numbers those that share a name: id, id#2.
func Labels(info *idem.Info) map[string]string {
	labels, seen := map[string]string{}, map[string]int{}
	for _, label := range info.Labels {
		name := label.Name
		if seen[name]++; seen[name] > 1 {
			name += "#" + strconv.Itoa(seen[name])
		}
		labels[name] = label.Value
	}
	return labels
}
