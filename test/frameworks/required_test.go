package frameworks_test

import (
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v5"

	"github.com/idem/idem/idemecho"
	"github.com/idem/idem/idemfiber"
	"github.com/idem/idem/idemgin"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

func TestRequiredAppliesToADeleteRoute(t *testing.T) {
	guard, _ := newGuard(t, idemhttp.Options{Required: true})
	onGin, onEcho, onFiber := gin.New(), echo.New(), fiber.New()
	onGin.DELETE("/items/:id", idemgin.Middleware(guard), func(c *gin.Context) { c.Status(http.StatusNoContent) })
	onEcho.DELETE("/items/:id", func(c *echo.Context) error { return c.NoContent(http.StatusNoContent) }, idemecho.Middleware(guard))
	onFiber.Delete("/items/:id", idemfiber.Middleware(guard), func(c fiber.Ctx) error { return c.SendStatus(http.StatusNoContent) })
	for name, url := range map[string]string{"gin": listen(t, onGin), "echo": listen(t, onEcho), "fiber": listenFiber(t, onFiber)} {
		t.Run(name, func(t *testing.T) {
			send := func(headers ...string) testkit.Answer {
				return testkit.Send(testkit.Client(), testkit.NewRequest(t.Context(), "DELETE", url+"/items/7", "", headers...))
			}
			send().WantRefusal(t, 400, "key-missing", false)
			send("Idempotency-Key: "+name).WantFresh(t, 204)
		})
	}
}
