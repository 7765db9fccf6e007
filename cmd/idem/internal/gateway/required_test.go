package gateway_test

import (
	"net/http"
	"testing"
)

func TestRouteThatNamesAMethodRequiresItsKey(t *testing.T) {
	for _, settings := range []string{
		"routes:\n- {match: DELETE /a, required: true}\n- {match: PUT /a, required: true}\n- {match: /b, required: true}",
		"required: true\nroutes:\n- match: DELETE /a\n- match: PUT /a\n- {match: DELETE /b, required: false}",
	} {
		r := start(t, settings, func(w http.ResponseWriter, _ *http.Request) { say(w, "done") })
		for _, method := range []string{"DELETE", "PUT"} {
			r.send(method, "/a", "").WantRefusal(t, 400, "key-missing", false)
			r.send(method, "/a/", "").WantRefusal(t, 400, "key-missing", false)
			r.send(method, "/a", "", "Idempotency-Key: "+method).WantFresh(t, 200)
			r.send(method, "/b", "").WantFresh(t, 200)
			r.send(method, "/c", "").WantFresh(t, 200)
		}
		r.wantRuns(6)
	}
}
