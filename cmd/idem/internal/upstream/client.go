// Package upstream is an HTTP/1.1 client for requests that must be sent at most
// once. It never retries, it says when a request was certainly not sent, and it
// avoids connections that the server may be about to close. It uses the
// caller's goroutine, which also makes it cheaper than http.Transport.
package upstream

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"time"
)

const (
	// DialTimeout covers connecting and the TLS handshake.
	DialTimeout = 10 * time.Second
	// MaxIdle limits the connections that wait for reuse.
	MaxIdle = 1024

	maxHeaderBytes = 1 << 20
	// maxInlineBody is the largest body that is written whole before the response is read. It fits in the socket's buffers.
	maxInlineBody = 32 << 10
)

// ErrNotSent marks a failure before any byte of the request had left.
var ErrNotSent = errors.New("the request was not sent")

// Client is an http.RoundTripper for one server. It skips 1xx responses, and cannot upgrade a connection.
type Client struct {
	address string
	tls     *tls.Config
	idle    pool
}

// New returns a client for the server that target names. tlsConfig is nil for plain HTTP.
func New(target *url.URL, tlsConfig *tls.Config) *Client {
	return &Client{address: net.JoinHostPort(target.Hostname(), cmp.Or(target.Port(), target.Scheme)), tls: tlsConfig}
}

// Close closes the idle connections, and the others as their requests end.
func (c *Client) Close() { c.idle.close() }

type conn struct {
	stream    net.Conn // the socket itself, or a TLS connection over it
	socket    net.Conn
	probe     probe
	limit     io.LimitedReader
	reader    *bufio.Reader
	request   bytes.Buffer
	watch     watch
	idleSince time.Time
}

// close closes the socket directly. Closing a TLS connection would first send an alert, which can block.
func (c *conn) close() { _ = c.socket.Close() }

func (c *Client) connect(ctx context.Context) (*conn, error) {
	if err := context.Cause(ctx); err != nil {
		return nil, err
	}
	if reused := c.idle.take(); reused != nil {
		return reused, nil
	}
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", c.address)
	if err != nil {
		return nil, err
	}
	fresh := &conn{socket: socket, stream: socket}
	if c.tls != nil {
		secured := tls.Client(socket, c.tls)
		if err := secured.HandshakeContext(ctx); err != nil {
			fresh.close()
			return nil, err
		}
		fresh.stream = secured
	}
	fresh.limit.R = fresh.stream
	fresh.reader = bufio.NewReader(&fresh.limit)
	fresh.probe.attach(socket)
	fresh.watch.cancel = fresh.close
	return fresh, nil
}

// RoundTrip implements http.RoundTripper.
func (c *Client) RoundTrip(r *http.Request) (*http.Response, error) {
	conn, err := c.connect(r.Context())
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	x := &exchange{client: c, conn: conn}
	conn.watch.start(r.Context())
	response, err := x.do(r)
	if err != nil {
		x.end(false)
		if cause := context.Cause(r.Context()); cause != nil {
			err = fmt.Errorf("%w: %w", cause, err)
		}
		return nil, err
	}
	x.body, x.reusable = response.Body, !response.Close
	response.Body = x
	return response, nil
}

// exchange is the use of a connection for one request. It also serves as the
// response's body, so that it can release the connection when the body has been read.
type exchange struct {
	client   *Client
	conn     *conn
	written  chan error // the result of writing a large request, which another goroutine does
	body     io.Reader
	reusable bool
}

func (x *exchange) do(r *http.Request) (*http.Response, error) {
	conn := x.conn
	if r.ContentLength >= 0 && r.ContentLength <= maxInlineBody {
		// The request is encoded whole first, so that an error in it means that nothing was sent.
		conn.request.Reset()
		if err := r.Write(&conn.request); err != nil {
			return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
		}
		if _, err := conn.stream.Write(conn.request.Bytes()); err != nil {
			return nil, err
		}
	} else {
		// A large body is written while the response is read, because the server may answer without reading it all, as with a 413.
		x.written = make(chan error, 1)
		go func() { x.written <- writeLarge(r, conn) }()
	}
	conn.limit.N = maxHeaderBytes
	for {
		response, err := http.ReadResponse(conn.reader, r)
		switch {
		case err != nil && conn.limit.N <= 0:
			return nil, fmt.Errorf("the response has more than %d bytes of headers", maxHeaderBytes)
		case err != nil:
			return nil, fmt.Errorf("read the response: %w", err)
		case response.StatusCode == http.StatusSwitchingProtocols || response.StatusCode < http.StatusContinue:
			return nil, fmt.Errorf("the response has the unexpected status %d", response.StatusCode)
		case response.StatusCode >= http.StatusOK:
			conn.limit.N = math.MaxInt64
			return response, nil
		}
	}
}

func writeLarge(r *http.Request, conn *conn) error {
	writer := bufio.NewWriterSize(struct{ io.Writer }{conn.stream}, 256<<10)
	if err := r.Write(writer); err != nil {
		return err
	}
	return writer.Flush()
}

func (x *exchange) Read(p []byte) (int, error) {
	n, err := x.body.Read(p)
	if err != nil {
		x.end(err == io.EOF && x.reusable)
	}
	return n, err
}

func (x *exchange) Close() error {
	x.end(false)
	return nil
}

// end returns the connection to the pool if it is certainly fit for another request, and otherwise closes it.
func (x *exchange) end(reusable bool) {
	conn := x.conn
	if conn == nil {
		return
	}
	x.conn = nil
	if x.written != nil {
		select {
		case err := <-x.written:
			reusable = reusable && err == nil
		default:
			reusable = false
		}
	}
	stillOpen := conn.watch.stop()
	if stillOpen && reusable && conn.reader.Buffered() == 0 {
		x.client.idle.put(conn)
	} else {
		conn.close()
	}
}
