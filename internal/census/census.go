// Package census counts records, and names their labels, for operators.
package census

import (
	"context"
	"strconv"
	"time"

	"github.com/idem/idem"
)

const (
	// limit is how many unfinished records one count reads at most.
	limit = 100_000
	// countTime is well within the usual timeout of a scrape.
	countTime = 5 * time.Second
)

// Count is the number of unfinished records in one namespace, whichever instance has made them.
type Count struct{ Running, Unknown int }

// Take counts the records that [idem.Engine.Unfinished] yields.
func Take(ctx context.Context, engine *idem.Engine) (count Count, err error) {
	ctx, cancel := context.WithTimeout(ctx, countTime)
	defer cancel()
	for record, err := range engine.Unfinished(ctx) {
		if err != nil {
			return Count{}, err
		}
		info, _ := record.Info() // a record that cannot be read still has a state
		if info.State == idem.Running {
			count.Running++
		} else {
			count.Unknown++
		}
		if count.Running+count.Unknown == limit {
			break
		}
	}
	return count, nil
}

// Labels returns a record's labels by name. Labels that share a name are numbered: id, id#2.
func Labels(info *idem.Info) map[string]string {
	labels, seen := map[string]string{}, map[string]int{}
	for _, label := range info.Labels {
		name := label.Name
		seen[name]++
		if seen[name] > 1 {
			name += "#" + strconv.Itoa(seen[name])
		}
		labels[name] = label.Value
	}
	return labels
}
