//go:build unix

package main

import (
	"context"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v5"

	"github.com/idem/idem"
	"github.com/idem/idem/idemecho"
	"github.com/idem/idem/idemfiber"
	"github.com/idem/idem/idemgin"
	"github.com/idem/idem/idemhttp"
)

// framework returns the service behind a guard, which is nil for the bare one.
type framework func(*idemhttp.Guard) side

func inNetHTTP(guard *idemhttp.Guard) side {
	s := bareHTTP()
	if guard != nil {
		s.newSender = httpSenders(guard.Wrap(s.service))
	}
	return s
}

func inGin(guard *idemhttp.Guard) side {
	gin.SetMode(gin.ReleaseMode)
	s, router := bareHTTP(), gin.New()
	if guard != nil {
		router.Use(idemgin.Middleware(guard))
	}
	router.POST("/payments", func(c *gin.Context) { s.service.ServeHTTP(c.Writer, c.Request) })
	s.newSender = httpSenders(router)
	return s
}

func inEcho(guard *idemhttp.Guard) side {
	s, router := bareHTTP(), echo.New()
	if guard != nil {
		router.Use(idemecho.Middleware(guard))
	}
	router.POST("/payments", func(c *echo.Context) error {
		s.service.ServeHTTP(c.Response(), c.Request())
		return nil
	})
	s.newSender = httpSenders(router)
	return s
}

func inFiber(guard *idemhttp.Guard) side {
	var middleware []fiber.Handler
	if guard != nil {
		middleware = append(middleware, idemfiber.Middleware(guard))
	}
	return fiberSide(middleware...)
}

func (f framework) bare() side { return f(nil) }

func (f framework) guarded(url string) side {
	store := openStore(url)
	engine := must(idem.New(store, idem.Options{}))
	s := f(must(idemhttp.New(engine, idemhttp.Options{})))
	s.unguarded, s.close = false, func() {
		check(engine.Shutdown(context.Background()))
		check(store.Close())
	}
	return s
}

// overhead is the time that the guard adds to a request, in nanoseconds.
func (f framework) overhead(l load) float64 {
	bareTime := 1e9 / l.rate(f.bare())
	return 1e9/l.rate(f.guarded("memory:")) - bareTime
}

// adapterBound is how many times the overhead of idemhttp an adapter may have.
const adapterBound = 1.3

func adapterRows() (rows []row) {
	first := standardLoad()
	first.count = 256_000
	replay, large := first, first
	replay.count, replay.keys = 1_024_000, 6_400
	large.callers, large.count, large.body = 8, 320, largeRequest()
	for i, in := range []framework{inGin, inEcho, inFiber} {
		for j, l := range []load{first, replay, large} {
			rows = append(rows, row{
				name: "adapter/" + []string{"gin", "echo", "fiber"}[i] + "/" + []string{"first", "replay", "1MiB"}[j], unit: "ns/op", lowerWins: true, target: 1, rounds: 7,
				idem: func() float64 { return in.overhead(l) }, peer: func() float64 { return adapterBound * framework(inNetHTTP).overhead(l) },
			})
		}
	}
	first.count, replay.stored = 1_024_000, 1_024_000
	for i, l := range []load{first, replay} {
		kind := []string{"first", "replay"}[i]
		onMemory := overheadRow("in-fiber/memory/"+kind, 1, l, inFiber)
		l.count, l.stored, l.duration = 0, 0, 2*time.Second
		l.keys = min(l.keys, 1280)
		on := func(open func(string) side) func() float64 {
			return func() float64 { return inRedis(func(url string) float64 { return l.rate(open(url)) }) }
		}
		rows = append(rows, onMemory, row{name: "in-fiber/redis/" + kind, unit: "ops/s", target: 1, idem: on(framework(inFiber).guarded), peer: on(redisPeer)})
	}
	return rows
}
