package idemhttp

import (
	"context"

	"github.com/idem/idem"
)

// askHook asks the user's recover hook, and encodes the response that it gives.
func (g *Guard) askHook(ctx context.Context, info idem.Info) ([]byte, idem.Verdict, error) {
	response, verdict, err := g.options.Recover(ctx, info)
	if err != nil || verdict != idem.Happened {
		return nil, verdict, err
	}
	result, err := g.encodeGiven(response)
	if err != nil {
		return nil, idem.StillUnknown, err
	}
	return result, verdict, nil
}
