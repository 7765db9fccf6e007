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

// maxResponse is the most bytes that are read of one response, headers and body together.
const maxResponse = 8 << 20

var defaultPorts = map[string]string{"http": "80", "https": "443"}

// endpoint sends requests to the URL, each on a new connection. It does not use an http.Client,
// because that could follow a redirect, use a proxy, or send a request with a key twice.
type endpoint struct {
	url               *url.URL
	method, keyHeader string
	timeout           time.Duration
}

// timing controls when a request is completed and when it is given up. The zero value is an ordinary request.
type timing struct {
	beforeLastByte func()        // may block, so that several duplicates are completed at the same moment
	hangUpAfter    time.Duration // how long after the request the sending half of the connection is closed
}

// reply is a response as it was received, or the reason why there was none.
type reply struct {
	status int
	header headers
	body   []byte
	work   time.Duration // the time until the response, minus one round trip of the network
	err    error
}

func (e endpoint) origin() string { return e.url.Scheme + "://" + e.url.Host }

func (e endpoint) exchange(ctx context.Context, r request, when timing) reply {
	deadline := time.Now().Add(e.timeout)
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	got, err := e.roundTrip(ctx, r, when)
	// This asks the clock and not ctx, because a dial can fail at the deadline just before ctx has ended.
	if err != nil && !time.Now().Before(deadline) {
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
	_, err = conn.Write(message[:last])
	if err == nil {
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
	// The reply is read even if writing failed, because a server may refuse a request before it has read all of it.
	got, readErr := readReply(conn)
	if readErr != nil {
		return reply{}, cmp.Or(err, readErr)
	}
	got.work = max(time.Since(sent)-network, 0)
	return got, nil
}

// closeWrite closes the sending half of a connection. The server sees a hang-up,
// but a response that it still sends can be read and used as evidence.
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

// readReply reads the final response, and skips any 1xx response before it.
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
