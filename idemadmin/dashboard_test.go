package idemadmin_test

import (
	"net/http"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemadmin"
	"github.com/idem/idem/internal/testkit"
)

func dashboardHandler(t *testing.T, token string) http.Handler {
	t.Helper()
	instance := testkit.NewInstance(t, testkit.MemoryStore(t), idem.Options{})
	return testkit.Must(idemadmin.New(instance.Engine, idemadmin.Options{Token: token}))
}

func TestDashboardLoadsWithoutTheTokenAndNeedsOnlyItsOwnFiles(t *testing.T) {
	handler := http.StripPrefix("/ops", dashboardHandler(t, "secret"))
	types := map[string]string{"": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
	reference := regexp.MustCompile(`(?:src=|href=|from )"([^"]+)"`)
	seen := map[string]bool{}
	var load func(name string)
	load = func(name string) {
		if seen[name] {
			return
		}
		seen[name] = true
		file := answerOf(handler, localRequest(t.Context(), "GET", name, ""))
		if file.Status != http.StatusOK || !strings.HasPrefix(file.Header.Get("Content-Type"), types[path.Ext(name)]) {
			t.Fatalf("%s has status %d and type %s", name, file.Status, file.Header.Get("Content-Type"))
		}
		policy := file.Header.Get("Content-Security-Policy")
		if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", name, policy)
		}
		for _, found := range reference.FindAllStringSubmatch(file.Body, -1) {
			if strings.HasPrefix(found[1], "/") || strings.Contains(found[1], ":") {
				t.Fatalf("%s refers to %s, which is not relative", name, found[1])
			}
			load(path.Join(path.Dir(name), found[1]))
		}
	}
	load("/ops/")
	if !seen["/ops/dashboard/style.css"] || !seen["/ops/dashboard/api.js"] {
		t.Errorf("the page loads only %v", seen)
	}
}

func TestDashboardOpensNothingElse(t *testing.T) {
	open, guarded := dashboardHandler(t, ""), dashboardHandler(t, "secret")
	for _, request := range []string{
		"GET /missing", "GET /dashboard", "GET /dashboard/", "GET /dashboard/missing.js", "GET /dashboard/index.html",
		"GET /openapi.yaml", "POST /", "POST /dashboard/app.js",
	} {
		method, target, _ := strings.Cut(request, " ")
		without, with := answerOf(open, localRequest(t.Context(), method, target, "")), answerOf(guarded, localRequest(t.Context(), method, target, ""))
		if without.Status != http.StatusNotFound || with.Status != http.StatusUnauthorized {
			t.Errorf("%s gets %d, and %d where a token is needed", request, without.Status, with.Status)
		}
	}
	for _, target := range []string{"/api/records", "/dashboard/../api/records"} {
		if got := answerOf(guarded, localRequest(t.Context(), "GET", target, "")); got.Status != http.StatusUnauthorized {
			t.Errorf("%s gets %d without the token", target, got.Status)
		}
	}
}

func TestDashboardIsForThisMachineUnlessThereIsAToken(t *testing.T) {
	local, remote := localRequest(t.Context(), "GET", "/", ""), localRequest(t.Context(), "GET", "/", "")
	remote.RemoteAddr, remote.Host = "192.0.2.1:1234", "admin.example"
	open := dashboardHandler(t, "")
	answerOf(open, local).WantText(t, "<title>idem</title>")
	answerOf(dashboardHandler(t, "secret"), remote).WantText(t, "<title>idem</title>")
	if got := answerOf(open, remote); got.Status != http.StatusForbidden {
		t.Errorf("another machine gets %d", got.Status)
	}
}
