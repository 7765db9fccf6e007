package check

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"
)

const maxResponse = 8 << 20 // headers and body together

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// endpoint writes each request to a connection of its own. An http.Client could
// follow a redirect, use a proxy or send a keyed request twice.
type endpoint struct {
	url               *url.URL
	method, keyHeader string
	timeout           time.Duration
}

// timing places an exchange in time. Zero is an ordinary request.
type timing struct {
	beforeLastByte func()        // lets duplicates arrive together
	hangUpAfter    time.Duration // then the sending half is closed
}

// reply is a response as it came, or the reason why none did.
type reply struct {
	status int
	header headers
	body   []byte
	work   time.Duration // the wait, less the network's share
	err    error
}

func (e endpoint) origin() string { return e.url.Scheme + "://" + e.url.Host }

func (e endpoint) exchange(ctx context.Context, r request, when timing) reply {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	got, err := e.roundTrip(ctx, r, when)
	if err != nil && ctx.Err() != nil {
		err = fmt.Errorf("the --timeout of %s passed", e.timeout)
	}
	got.err = err
	return got
}

func (e endpoint) roundTrip(ctx context.Context, r request, when timing) (reply, error) {
	message, err := e.encode(ctx, r)
	if err != nil {
		return reply{}, err
	}
	dialed := time.Now()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(e.url.Hostname(), cmp.Or(e.url.Port(), defaultPorts[e.url.Scheme])))
	if err != nil {
		return reply{}, err
	}
	network := time.Since(dialed)
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	conn := socket
	if e.url.Scheme == "https" {
		conn = tls.Client(socket, &tls.Config{ServerName: e.url.Hostname()})
	}

	last := len(message) - 1
	if _, err = conn.Write(message[:last]); err == nil {
		if when.beforeLastByte != nil {
			when.beforeLastByte()
		}
		_, err = conn.Write(message[last:])
	}
	sent := time.Now()
	if when.hangUpAfter > 0 {
		pause(ctx, when.hangUpAfter)
		closeWrite(conn)
		closeWrite(socket)
	}
	got, readErr := readReply(conn) // a server may refuse a request before it has read it
	if readErr != nil {
		return reply{}, cmp.Or(err, readErr)
	}
	got.work = max(time.Since(sent)-network, 0)
	return got, nil
}

// closeWrite looks like a hang-up to the server, yet lets a response through as evidence.
func closeWrite(conn net.Conn) {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite() // it fails when the server has hung up first
	}
}

func (e endpoint) encode(ctx context.Context, r request) ([]byte, error) {
	out := (&http.Request{Method: e.method, URL: e.url, Host: r.headers.Get("Host"), Header: r.headers.Clone()}).WithContext(ctx)
	if len(r.body) > 0 {
		out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(r.body)), int64(len(r.body))
	}
	if r.quoted {
		r.key = `"` + r.key + `"`
	}
	out.Header.Set(e.keyHeader, r.key)
	out.Header.Set("User-Agent", cmp.Or(r.headers.Get("User-Agent"), "idem-check"))
	var message bytes.Buffer
	err := out.Write(&message)
	return message.Bytes(), err
}

func readReply(conn io.Reader) (reply, error) {
	limited := &io.LimitedReader{R: conn, N: maxResponse}
	reader := bufio.NewReader(limited)
	for {
		got, err := readOne(reader)
		switch {
		case limited.N == 0:
			return reply{}, fmt.Errorf("the response is larger than %d MiB", maxResponse>>20)
		case errors.Is(err, io.ErrUnexpectedEOF):
			return reply{}, errors.New("the server closed the connection")
		case err != nil || got.status >= http.StatusOK:
			return got, err
		}
	}
}

func readOne(reader *bufio.Reader) (reply, error) {
	in, err := http.ReadResponse(reader, nil)
	if err != nil {
		return reply{}, err
	}
	defer in.Body.Close()
	body, err := io.ReadAll(in.Body)
	return reply{status: in.StatusCode, header: in.Header, body: body}, err
}
