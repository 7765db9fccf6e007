package idemgin_test

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"

	"github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"github.com/gin-gonic/gin/binding"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgin"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemhttp/guardtest"
	"github.com/idem/idem/internal/testkit"
)

func init() { gin.SetMode(gin.ReleaseMode) }

var errNoItem = errors.New("no such item")

type ginCall struct{ c *gin.Context }

func (g ginCall) Context() context.Context     { return g.c.Request.Context() }
func (g ginCall) Body() []byte                 { return testkit.Must(g.c.GetRawData()) }
func (g ginCall) AddHeader(name, value string) { g.c.Writer.Header().Add(name, value) }
func (g ginCall) NotFound()                    { _ = g.c.Error(errNoItem) }

func (g ginCall) Send(status int, body string) {
	if g.c.Status(status); body != "" {
		testkit.Must(g.c.Writer.WriteString(body))
	}
}

func (g ginCall) Stream(contentType string, write func(func(string)) error) {
	g.c.Stream(func(io.Writer) bool {
		guardtest.HTTPCall{Writer: g.c.Writer, Request: g.c.Request}.Stream(contentType, write)
		return false
	})
}

func renderGinErrors(c *gin.Context) {
	if c.Next(); len(c.Errors) > 0 {
		c.String(http.StatusNotFound, rand.Text())
	}
}

func TestGin(t *testing.T) {
	user := idemgin.FromContext(func(c *gin.Context) string { return c.GetString("user") })
	guardtest.Run(t, guardtest.Framework{User: user, Serve: func(t *testing.T, app guardtest.App) string {
		router := gin.New()
		router.Use(gin.LoggerWithWriter(io.Discard), gin.RecoveryWithWriter(io.Discard), func(c *gin.Context) {
			c.Header("X-Request-Id", rand.Text())
			c.Set("user", c.GetHeader("X-User"))
		})
		router.POST("/tokens", idemgin.TokenHandler(app.Guard))
		if app.CompressInside {
			router.Use(idemgin.Middleware(app.Guard), gzip.Gzip(gzip.BestSpeed))
		} else {
			router.Use(gzip.Gzip(gzip.BestSpeed), idemgin.Middleware(app.Guard))
		}
		router.Any("/items/:id", renderGinErrors, func(c *gin.Context) { app.Handle(ginCall{c}) })
		return guardtest.Listen(t, router)
	}})
}

func TestGinErrorRenderedFurtherOutIsNoEmptySuccess(t *testing.T) {
	var runs atomic.Int32
	for policy, wantRuns := range map[idem.OnFailure]int32{idem.Hold: 1, idem.Rerun: 2} {
		guard, logs := newGuard(t, idemhttp.Options{Policy: idem.Policy{OnFailure: policy}})
		router := gin.New()
		router.POST("/", renderGinErrors, idemgin.Middleware(guard), func(c *gin.Context) {
			runs.Add(1)
			_ = c.Error(errNoItem)
		})
		url := guardtest.Listen(t, router)
		testkit.Post(t, url, "k", "{}").WantFresh(t, 404)
		if again := testkit.Post(t, url, "k", "{}"); policy == idem.Hold {
			again.WantRefusal(t, 410, "result-not-stored", false).WantText(t, "ended in an error")
		}
		if got := runs.Swap(0); got != wantRuns || !logs.Has("after the guard") {
			t.Errorf("under %s it ran %d times, and logged %s", policy, got, logs)
		}
	}
}

func TestGinBodyThatMiddlewareHasBoundIsStillCompared(t *testing.T) {
	guard, _ := newGuard(t, idemhttp.Options{})
	router := gin.New()
	router.Use(func(c *gin.Context) { testkit.Check(c.ShouldBindBodyWith(new(struct{}), binding.JSON)) }, idemgin.Middleware(guard))
	router.POST("/", func(c *gin.Context) { c.String(http.StatusCreated, rand.Text()) })
	url := guardtest.Listen(t, router)
	first := testkit.Post(t, url, "k", `{"amount":1}`).WantFresh(t, 201)
	testkit.Post(t, url, "k", `{"amount":1}`).WantReplayOf(t, first)
	testkit.Post(t, url, "k", `{"amount":2}`).WantRefusal(t, 422, "key-reused", false)
	missing := testkit.Post(t, url+"/missing", "other", "{}").WantFresh(t, 404)
	testkit.Post(t, url+"/missing", "other", "{}").WantReplayOf(t, missing)
}

func TestGinsWaysToEnd(t *testing.T) {
	guard, _ := newGuard(t, idemhttp.Options{})
	router := gin.New()
	router.Use(gin.RecoveryWithWriter(io.Discard), idemgin.Middleware(guard))
	router.POST("/declined", func(c *gin.Context) { c.String(http.StatusPaymentRequired, "declined") })
	url := guardtest.Listen(t, router)
	for name, way := range map[string]struct {
		handle       gin.HandlerFunc
		first, again int // a first of 0 is a broken connection
	}{
		"noted":  {func(c *gin.Context) { _ = c.Error(errNoItem); c.Status(204) }, 204, 204},
		"coded":  {func(c *gin.Context) { c.AbortWithStatusJSON(200, "code 7"); _ = c.Error(errNoItem) }, 200, 200},
		"unseen": {func(c *gin.Context) { _ = c.Error(errNoItem) }, 500, 410},
		"no-source": {func(c *gin.Context) {
			c.DataFromReader(200, -1, "text/plain", iotest.ErrReader(io.ErrUnexpectedEOF), nil)
		}, 500, 410},
		"half":     {func(c *gin.Context) { c.DataFromReader(200, -1, "text/plain", halfABody(), nil) }, 502, 500},
		"rerouted": {func(c *gin.Context) { c.Request.URL.Path = "/declined"; router.HandleContext(c) }, 0, 500},
	} {
		router.POST("/"+name, way.handle)
		if first, again := testkit.Post(t, url+"/"+name, name, ""), testkit.Post(t, url+"/"+name, name, ""); first.Status != way.first || again.Status != way.again {
			t.Errorf("%s got %+v, and then %+v", name, first, again)
		}
	}
}

func TestRequiredAppliesToADeleteRoute(t *testing.T) {
	guard, _ := newGuard(t, idemhttp.Options{Required: true})
	router := gin.New()
	router.DELETE("/items/:id", idemgin.Middleware(guard), func(c *gin.Context) { c.Status(http.StatusNoContent) })
	url := guardtest.Listen(t, router)
	send := func(headers ...string) testkit.Answer {
		return testkit.Send(testkit.Client(), testkit.NewRequest(t.Context(), "DELETE", url+"/items/7", "", headers...))
	}
	send().WantRefusal(t, 400, "key-missing", false)
	send("Idempotency-Key: k").WantFresh(t, 204)
}

func newGuard(t *testing.T, options idemhttp.Options) (*idemhttp.Guard, *testkit.Log) {
	t.Helper()
	instance := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{})
	return testkit.Must(idemhttp.New(instance.Engine, options)), instance.Logs
}

func halfABody() io.Reader {
	return io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
}
