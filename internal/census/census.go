// Package census counts a store's unfinished records, for metrics and the dashboard.
package census

import (
	"context"
	"slices"
	"time"

	"github.com/idem/idem"
)

const (
	// Limit is how many unfinished records one count reads.
	Limit = 100_000
	// countTime is well within the usual timeout of a scrape.
	countTime = 5 * time.Second
)

// Count is of the records of one namespace, whichever instance has made them.
type Count struct{ Running, Unknown int }

// IsInternal reports whether idem keeps records of this strategy for itself. One of them holds the secret that signs tokens.
func IsInternal(strategy string) bool {
	return slices.Contains([]string{"token-secret", "recover"}, strategy)
}

// Take leaves out the records that it cannot read.
func Take(ctx context.Context, engine *idem.Engine) (count Count, err error) {
	ctx, cancel := context.WithTimeout(ctx, countTime)
	defer cancel()
	query := idem.Query{Unfinished: true, Limit: 1000}
	for read := 0; read < Limit; {
		page, err := engine.Store().List(ctx, query)
		if err != nil {
			return Count{}, err
		}
		for i := range page.Records {
			switch info, err := page.Records[i].Info(); {
			case err != nil || info.Namespace != engine.Namespace() || IsInternal(info.Strategy):
			case info.State == idem.Running:
				count.Running++
			case info.State == idem.Unknown:
				count.Unknown++
			}
		}
		if read, query.After = read+len(page.Records), page.Next; page.Next == "" {
			break
		}
	}
	return count, nil
}
