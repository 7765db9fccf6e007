// Package census describes and counts records for operators.
package census

import (
	"context"
	"time"

	"github.com/idem/idem"
)

const (
	// limit is how many unfinished records one count reads.
	limit = 100_000
	// countTime is well within the usual timeout of a scrape.
	countTime = 5 * time.Second
)

// Count is of the records of one namespace, whichever instance has made them.
type Count struct{ Running, Unknown int }

// Take also counts the records that it cannot read, whose namespace it does not know.
func Take(ctx context.Context, engine *idem.Engine) (count Count, err error) {
	ctx, cancel := context.WithTimeout(ctx, countTime)
	defer cancel()
	query := idem.Query{Unfinished: true, Limit: 1000}
	for read := 0; read < limit; {
		page, err := engine.Store().List(ctx, query)
		if err != nil {
			return Count{}, err
		}
		for i := range page.Records {
			switch info, readable, shown := Describe(&page.Records[i]); {
			case !shown || readable && info.Namespace != engine.Namespace():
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
