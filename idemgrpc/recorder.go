package idemgrpc

import (
	"context"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// releaseMetadata, set to "true" by a handler, says that nothing happened. No caller sees it.
const releaseMetadata = "idempotency-release"

// recorder holds a handler's metadata back until the outcome is stored. The real stream would
// refuse the metadata once the caller has gone, and a client stops retrying once it has received a header.
type recorder struct {
	method, key string

	mu              sync.Mutex
	header, trailer metadata.MD
	headerSent      bool
	ended           bool
	released        bool
}

var errTooLate = status.Error(codes.Internal, "idemgrpc: the metadata comes too late: the header has been sent, or the handler has returned")

func (r *recorder) Method() string                  { return r.method }
func (r *recorder) SetHeader(md metadata.MD) error  { return r.addHeader(md, false) }
func (r *recorder) SendHeader(md metadata.MD) error { return r.addHeader(md, true) }

func (r *recorder) addHeader(md metadata.MD, send bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.headerSent || r.ended {
		return errTooLate
	}
	r.header, r.headerSent = r.join(r.header, md), send
	return nil
}

func (r *recorder) SetTrailer(md metadata.MD) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ended {
		return errTooLate
	}
	r.trailer = r.join(r.trailer, md)
	return nil
}

func (r *recorder) join(held, md metadata.MD) metadata.MD {
	for name, values := range md {
		name = strings.ToLower(name)
		if name == releaseMetadata {
			r.released = r.released || slices.Contains(values, "true")
			continue
		} else if held == nil {
			held = metadata.MD{}
		}
		held[name] = append(held[name], values...)
	}
	return held
}

// end refuses further metadata. The fields are then safe to read, even if a goroutine of the handler is still running.
func (r *recorder) end() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.ended = true
}

// sendMetadata sets the header and the trailer of the real stream. It ignores errors, which
// mean that the caller has gone, or that an outer interceptor has already sent the header.
func sendMetadata(ctx context.Context, header, trailer metadata.MD) {
	_ = grpc.SetHeader(ctx, header)
	_ = grpc.SetTrailer(ctx, trailer)
}
