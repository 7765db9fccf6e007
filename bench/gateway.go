package main

import (
	"bufio"
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/cmd/idem/internal/gateway"
)

func gatewayRows() []row {
	l := standardLoad()
	l.duration = 3 * time.Second
	alone := l
	alone.callers, alone.duration = 1, 1500*time.Millisecond
	large := l
	large.callers, large.body = 8, largeJSON(1<<20)
	return []row{
		gatewayRow("gateway/plain", 1, l, inMemory, keyHeader, "plain-proxy"),
		gatewayRow("gateway/sqlite", 0.45, l, inSQLite, keyHeader, "plain-proxy"),
		gatewayRow("gateway/redis", 2, l, inRedis, keyHeader, "fiber-proxy"),
		gatewayRow("gateway/no-key", 0, l, inMemory, "X-Not-A-Key", "plain-proxy"),
		gatewayRow("gateway/1MiB", 0, large, inMemory, keyHeader, "plain-proxy"),
		gatewayRow("one-caller/gateway/plain", 0.9, alone, inMemory, keyHeader, "plain-proxy"),
		gatewayRow("one-caller/gateway/redis", 0.9, alone, inRedis, keyHeader, "fiber-proxy"),
	}
}

func gatewayRow(name string, target float64, l load, in place, header, peer string) row {
	through := func(role string) func() float64 {
		return func() float64 {
			return in(func(url string) float64 {
				s := proxied(header, role, url)
				s.unguarded = role == "plain-proxy" || header != keyHeader
				return l.rate(s)
			})
		}
	}
	r := row{name: name, unit: "ops/s", target: target, idem: through("idem-gateway"), peer: through(peer)}
	if target >= 1 {
		r.rounds = 5
	}
	return r
}

// proxied puts a proxy process between the callers and the service. Both of
// those use fasthttp, to leave the cores to the proxy.
func proxied(header, role string, args ...string) side {
	s, socket := &service{}, listenOnLoopback()
	upstream := &fasthttp.Server{MaxRequestBodySize: 64 << 20, DisablePreParseMultipartForm: true, Handler: func(c *fasthttp.RequestCtx) {
		var buffer [256]byte
		c.SetStatusCode(http.StatusCreated)
		c.SetContentType("application/json")
		c.SetBody(s.work(buffer[:0], c.PostBody()))
	}}
	go func() { check(upstream.Serve(socket)) }()
	address, stop := startServer(role, append([]string{"http://" + socket.Addr().String()}, args...)...)

	var conns []net.Conn
	newSender := func() sender {
		conn := must(new(net.Dialer).DialContext(context.Background(), "tcp", address))
		conns = append(conns, conn)
		reader, writer := bufio.NewReader(conn), bufio.NewWriter(conn)
		var request fasthttp.Request
		var response fasthttp.Response
		request.Header.SetMethod(http.MethodPost)
		request.SetRequestURI("http://" + address + "/payments")
		for name, value := range sentHeaders {
			request.Header.Set(name, value)
		}
		return func(key string, body []byte) (int, []byte) {
			request.Header.Set(header, key)
			request.SetBodyRaw(body)
			check(request.Write(writer))
			check(writer.Flush())
			check(response.Read(reader))
			return response.StatusCode(), response.Body()
		}
	}
	return side{service: s, newSender: newSender, close: func() {
		for _, conn := range conns {
			check(conn.Close())
		}
		stop()
		check(upstream.Shutdown())
	}}
}

func listenOnLoopback() net.Listener {
	return must(new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0"))
}

// serveIdem is idem serve, on its defaults. Any arguments after the upstream and the store are variables.
func serveIdem() {
	c := must(config.Load(config.Input{
		Flags:       map[string][]string{"upstream": {os.Args[1]}, "store": {os.Args[2]}, "listen": {"127.0.0.1:0"}},
		Environment: append([]string{"IDEM_ADMIN_LISTEN=127.0.0.1:0"}, os.Args[3:]...),
	}))
	g := must(gateway.Start(context.Background(), c, slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))))
	announceAndWait(strings.TrimPrefix(g.URL(), "http://"))
	check(g.Stop(context.Background()))
}

// servePlainProxy is a ReverseProxy with the usual tuning, and no idempotency.
func servePlainProxy() {
	target, socket := must(url.Parse(os.Args[1])), listenOnLoopback()
	server := &http.Server{ReadHeaderTimeout: 30 * time.Second, Handler: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.SetXForwarded()
		},
		Transport:  &http.Transport{MaxIdleConnsPerHost: 1024, DisableCompression: true},
		BufferPool: &proxyBuffers{},
	}}
	go func() { check(server.Serve(socket)) }()
	announceAndWait(socket.Addr().String())
}

type proxyBuffers struct{ pool sync.Pool }

func (b *proxyBuffers) Put(buffer []byte) { b.pool.Put((*[32 << 10]byte)(buffer)) }
func (b *proxyBuffers) Get() []byte {
	if buffer, ok := b.pool.Get().(*[32 << 10]byte); ok {
		return buffer[:]
	}
	return make([]byte, 32<<10)
}
