package idemgrpc

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/wire"
)

// binding says what ties a record to its caller.
type binding struct {
	scope       func(context.Context) string
	metadata    []string
	certificate bool
}

func newBinding(options *Options) binding {
	b, sources := binding{scope: options.Scope}, options.Credentials
	if b.scope != nil {
		return b
	} else if len(sources) == 0 {
		sources = DefaultCredentials()
	}
	for _, source := range sources {
		if name, ok := strings.CutPrefix(source, metadataSource); ok {
			b.metadata = append(b.metadata, strings.ToLower(name))
		}
	}
	slices.Sort(b.metadata) // so that reordering the list changes no record
	b.metadata, b.certificate = slices.Compact(b.metadata), slices.Contains(sources, certificateSource)
	return b
}

// identify leaves out absent credentials, so that adding a source does not lock callers out of their records.
func (b *binding) identify(ctx context.Context, incoming metadata.MD, r *idem.Request) error {
	if b.scope != nil {
		if r.Scope, r.TrustedScope = b.scope(ctx), true; strings.TrimSpace(r.Scope) == "" {
			return &idem.Error{Code: idem.ErrScopeMissing, Detail: "The caller of this request is not known. Authenticate, and send it again."}
		}
		return nil
	}
	for _, name := range b.metadata {
		for _, value := range incoming[name] {
			r.Credentials = wire.Append(wire.Append(r.Credentials, name), value)
		}
	}
	if !b.certificate {
		return nil
	}
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok && len(info.State.PeerCertificates) > 0 {
			r.Credentials = wire.Append(wire.Append(r.Credentials, certificateSource), info.State.PeerCertificates[0].Raw)
		}
	}
	return nil
}
