// Package idemgrpc makes unary gRPC calls safe to retry: a server interceptor runs
// each key's call once and replays its answer, and a client interceptor adds the key.
// Streams pass through, since gRPC never gives them to a unary interceptor.
package idemgrpc

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/idem/idem"
)

// The metadata that idem reads and writes.
const (
	// DefaultKeyMetadata carries the key.
	DefaultKeyMetadata = "idempotency-key"
	// ReplayedMetadata is "true" in the header of a replay.
	ReplayedMetadata = "idempotent-replayed"
	// ErrorMetadata is the code of a refusal, in its trailer.
	ErrorMetadata = "idempotency-error"
)

// NoKeyField is the KeyField for APIs whose request_id is not an idempotency key but, for example, a tracing id.
const NoKeyField = "-"

// Options configure [UnaryServerInterceptor]. The zero value is the safe default.
type Options struct {
	// KeyMetadata carries the key. Default: idempotency-key.
	KeyMetadata string
	// KeyField is a top-level string field of the request that carries the key too, or [NoKeyField]. Default: request_id.
	KeyField string
	// Required refuses a call that has no key, unless its method has an idempotency_level. Default: it passes, unprotected.
	Required bool
	// Skip reports whether a method is never protected, given its full name such as "/shop.Orders/List". It is asked
	// once for each method. Health checks and methods marked NO_SIDE_EFFECTS are never protected anyway.
	Skip func(method string) bool

	// Scope returns the authenticated caller, such as a user id, so the interceptor
	// must stand behind the authentication. Each caller gets its own keys, and
	// may retry with a refreshed token. An empty scope is refused. The scope is
	// stored as it is: do not return a secret.
	Scope func(context.Context) string
	// Credentials names further metadata that a repeat must share with the first call, as "metadata:NAME".
	// Unless there is a Scope, a repeat must always share the client certificate and all metadata whose name
	// says credential, tenant or account: see package caller. Cookies count too, except in a call that has
	// a listed credential while "metadata:cookie" is not listed. Default: [DefaultCredentials].
	Credentials []string
	// Labels returns values to keep in the record, for operators. They are stored as they are; see [idem.Conceal].
	Labels func(ctx context.Context, request proto.Message) []idem.Label

	// MaxResponseBytes limits the message or status that is kept for replay. Default: 4 MiB; at most 64 MiB.
	MaxResponseBytes int

	// Policy overrides the engine's.
	Policy idem.Policy
	// Outcome says what a response means for its record, for APIs whose status code does not tell. Default: [ByCode].
	Outcome func(method string, response Response) Outcome
	// Recover is asked about a record whose outcome is unknown. The method is Info.Path. Default: it stays unknown.
	Recover idem.RecoverFunc[Response]
}

// Response is a handler's answer.
type Response struct {
	// Message counts only if Err is nil.
	Message         proto.Message
	Err             error
	Header, Trailer metadata.MD
}

const (
	metadataSource    = "metadata:"
	certificateSource = "tls:client-certificate"

	// maxResponseLimit keeps a stored response within what every store takes in one value.
	maxResponseLimit = 64 << 20
)

// DefaultCredentials returns the list that counts where Options.Credentials is empty.
func DefaultCredentials() []string {
	return []string{
		"metadata:authorization", "metadata:cookie", "metadata:x-api-key", "metadata:api-key", "metadata:x-auth-token", certificateSource,
	}
}

func (o *Options) validate() error {
	if o.MaxResponseBytes < 0 || o.MaxResponseBytes > maxResponseLimit {
		return fmt.Errorf("the response size limit is %d bytes: it must be positive and at most 64 MiB", o.MaxResponseBytes)
	}
	for _, source := range o.Credentials {
		name, inMetadata := strings.CutPrefix(source, metadataSource)
		if source != certificateSource && (!inMetadata || !isMetadataName(name) && name != ":authority") {
			return fmt.Errorf("%q is not a source of credentials: write %sNAME or %s", source, metadataSource, certificateSource)
		}
	}
	return o.Policy.Validate()
}

func isMetadataName(name string) bool {
	return name != "" && strings.Trim(strings.ToLower(name), "abcdefghijklmnopqrstuvwxyz0123456789-_.") == ""
}
