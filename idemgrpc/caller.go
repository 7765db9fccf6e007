package idemgrpc

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/idem/idem"
	"github.com/idem/idem/caller"
	"github.com/idem/idem/wire"
)

// binding holds the options that tie a record to its caller.
type binding struct {
	scope func(context.Context) string
	// rule lists the metadata of Options.Credentials in lower case and in order.
	rule caller.Rule
	// listsCertificate matters only to records of format 1. Newer records are always bound to the certificate.
	listsCertificate bool
}

func newBinding(options *Options) binding {
	sources := options.Credentials
	if len(sources) == 0 {
		sources = DefaultCredentials()
	}
	var listed []string
	for _, source := range sources {
		if name, ok := strings.CutPrefix(source, metadataSource); ok {
			listed = append(listed, strings.ToLower(name))
		}
	}
	slices.Sort(listed)
	return binding{
		scope:            options.Scope,
		rule:             caller.Rule{KeyHeader: options.KeyMetadata, Headers: slices.Compact(listed)},
		listsCertificate: slices.Contains(sources, certificateSource),
	}
}

// sender holds the parts of one call that say who its caller is.
type sender struct {
	binding     *binding
	metadata    metadata.MD
	certificate []byte
	parts       caller.Binding
	// format1 is the method value format1Credentials. It is kept so that each call need not allocate it.
	format1 func() []byte
}

// identify sets the variant, and the scope or the credentials, of the engine's request.
func (s *sender) identify(ctx context.Context, b *binding, incoming metadata.MD, r *idem.Request) error {
	s.parts.Start(&b.rule)
	for name, values := range incoming {
		s.parts.AddHeader(name, values...)
	}
	r.Variant = s.parts.AppendVariant(nil, b.scope != nil)
	if b.scope != nil {
		r.Scope, r.TrustedScope = b.scope(ctx), true
		if strings.TrimSpace(r.Scope) == "" {
			return &idem.Error{Code: idem.ErrScopeMissing, Detail: "The caller of this request is not known. Authenticate, and send it again."}
		}
		return nil
	}
	s.binding, s.metadata, s.certificate = b, incoming, clientCertificate(ctx)
	s.parts.AddCertificate(s.certificate)
	r.Credentials = s.parts.Append(r.Credentials, caller.Account|caller.Credential|caller.Cookie)
	if s.format1 == nil {
		s.format1 = s.format1Credentials
	}
	r.Format1Credentials = s.format1
	return nil
}

// forget drops the call's secrets, before the sender is used for another call.
func (s *sender) forget() {
	s.binding, s.metadata, s.certificate = nil, nil, nil
	s.parts.Start(nil)
}

// format1Credentials returns what a record of format 1 is bound to: the listed sources, and nothing else.
func (s *sender) format1Credentials() (listed []byte) {
	for _, name := range s.binding.rule.Headers {
		for _, value := range s.metadata[name] {
			listed = wire.Append(wire.Append(listed, name), value)
		}
	}
	if s.binding.listsCertificate && s.certificate != nil {
		listed = wire.Append(wire.Append(listed, certificateSource), s.certificate)
	}
	return listed
}

// clientCertificate returns the caller's TLS certificate in DER form, or nil.
func clientCertificate(ctx context.Context) []byte {
	if from, ok := peer.FromContext(ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok && len(info.State.PeerCertificates) > 0 {
			return info.State.PeerCertificates[0].Raw
		}
	}
	return nil
}
