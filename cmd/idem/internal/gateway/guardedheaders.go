package gateway

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/idem/idem/caller"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/httpsyntax"
	"github.com/idem/idem/internal/verify/webhook"
)

// guardedHeaders knows the headers by which the guard names, binds, compares or labels a request.
//
// A proxy normally drops each header that the client names in Connection. A client could use that to show
// X-Tenant-Id to the guard and hide it from the upstream, which would then act on another request than
// the one in the record. So these headers are forwarded even if Connection names them.
type guardedHeaders struct {
	// listed holds canonical names. The headers that package caller binds need not be listed.
	listed []string
}

func newGuardedHeaders(c *config.Config) guardedHeaders {
	// The first two say how the body is compared. Svix-Id is the other name for the event's id of Standard Webhooks.
	listed := []string{"Content-Type", "Content-Encoding", "Svix-Id", idemhttp.TokenHeader}
	for _, route := range c.AllRoutes() {
		guard := &route.Guard
		listed = append(listed, http.CanonicalHeaderKey(cmp.Or(guard.KeyHeader, idemhttp.DefaultKeyHeader)))
		eventID := webhook.Find(string(guard.Webhook.Sender)).IDPlace
		sources := slices.Concat(guard.ScopeFrom, guard.Credentials, guard.ID, guard.Labels, guard.Lock.From, []string{guard.JWT.From, eventID})
		for _, text := range sources {
			source, err := httpsyntax.ParseSource(text) // it fails only for a setting that is empty
			if err == nil && source.Kind == "header" {
				listed = append(listed, source.Name)
			}
		}
	}
	return guardedHeaders{listed}
}

func (g guardedHeaders) contains(name string) bool {
	return slices.Contains(g.listed, name) || caller.RoleOf(name) != caller.Unrelated
}

// dropHopByHop removes the headers of a request that are meant for this gateway alone, and keeps the guarded ones.
// A header that is hop-by-hop by definition, such as Proxy-Authorization, is always removed.
func (g guardedHeaders) dropHopByHop(header http.Header) {
	var keep []string
	connection := header["Connection"]
	for name := range header {
		if httpsyntax.HasToken(connection, name) && !httpsyntax.IsHopByHop(name, nil) && g.contains(name) {
			keep = append(keep, name)
		}
	}
	httpsyntax.DropHopByHop(header, keep...)
}
