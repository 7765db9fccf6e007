//go:build unix

package main

import (
	"bufio"
	"context"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/valyala/fasthttp"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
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
	address, stop := startProxy(role, "http://"+socket.Addr().String(), args)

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

// gatewayProgram builds the idem command, as a release is built. The benchmark runs in its own directory.
var gatewayProgram = sync.OnceValue(func() string {
	program := must(filepath.Abs("../bin/idem"))
	check(testkit.Compile(context.Background(), "../cmd/idem", program))
	return program
})

// startGateway runs idem serve on its defaults, apart from the given variables.
func startGateway(upstream, store string, variables []string) (address string, stop func()) {
	address = testserver.FreeAddress()
	command := exec.CommandContext(context.Background(), gatewayProgram(),
		"serve", "--upstream", upstream, "--store", store, "--listen", address, "--log-level", "error")
	command.Env = append([]string{"IDEM_ADMIN_LISTEN=127.0.0.1:0"}, variables...)
	command.Stderr = os.Stderr
	check(command.Start())
	exited := make(chan error, 1)
	go func() { exited <- command.Wait() }()
	for !accepts(address) {
		select {
		case err := <-exited:
			log.Panicf("the gateway did not start: %v", err)
		case <-time.After(10 * time.Millisecond):
		}
	}
	return address, func() {
		check(command.Process.Signal(os.Interrupt))
		check(<-exited)
	}
}

func accepts(address string) bool {
	conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", address)
	if err != nil {
		return false
	}
	check(conn.Close())
	return true
}

// startProxy runs a proxy in a process of its own. The arguments are its store, and then any variables for the gateway.
func startProxy(role, upstream string, args []string) (address string, stop func()) {
	if role == "idem-gateway" {
		return startGateway(upstream, args[0], args[1:])
	}
	return startServer(role, append([]string{upstream}, args...)...)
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
