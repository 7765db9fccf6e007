//go:build unix

package integration_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/idem/idem/internal/testkit"
)

func TestAlertsAndPanelsAreValidAndUseWhatTheGatewayExports(t *testing.T) {
	testkit.Need(t, "promtool")
	dir, alerts := t.TempDir(), read(root, "deploy/prometheus/alerts.yml")
	output(t, command(t.Context(), root, "promtool", "test", "rules", "deploy/prometheus/alerts_test.yml"))
	for _, found := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(alerts, -1) {
		name := found[1]
		if !strings.Contains(read(root, "docs/runbook.md"), "## "+name+"\n") || !strings.Contains(read(root, "deploy/prometheus/alerts_test.yml"), "runbook.md#"+strings.ToLower(name)) {
			t.Errorf("%s has no entry in the runbook, or no test that it fires", name)
		}
	}

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	testkit.Check(json.Unmarshal([]byte(read(root, "deploy/grafana/idem.json")), &dashboard))
	var queries strings.Builder
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			fmt.Fprintf(&queries, "  - {record: panel_%d_%d, expr: %q}\n", i, j, regexp.MustCompile(`\$__\w+`).ReplaceAllString(target.Expr, "5m"))
		}
	}
	testkit.Check(os.WriteFile(filepath.Join(dir, "panels.yml"), []byte("groups:\n- name: panels\n  rules:\n"+queries.String()), 0o600))
	output(t, command(t.Context(), dir, "promtool", "check", "rules", "panels.yml"))

	gateway := serve(t, dir, newUpstream(t, nil), "--admin-listen", "127.0.0.1:0", "--lock", "header:Idempotency-Key")
	testkit.Post(t, gateway.URL, "k", "{}")
	var metrics string
	testkit.Eventually(t, "a counted request", func() bool {
		metrics = testkit.Send(testkit.Client(), testkit.NewRequest(t.Context(), "GET", adminOf(gateway)+"/metrics", "")).Body
		return strings.Contains(metrics, "idem_requests_total")
	})
	for _, name := range regexp.MustCompile(`idem_\w+`).FindAllString(alerts+queries.String(), -1) {
		if !strings.Contains(metrics, "\n"+name) {
			t.Errorf("the gateway does not export %s", name)
		}
	}
	for _, found := range regexp.MustCompile(`# TYPE (idem_\w+)`).FindAllStringSubmatch(metrics, -1) {
		if !strings.Contains(read(root, "docs/operations.md"), "`"+found[1]) {
			t.Errorf("the metric %s is not documented", found[1])
		}
	}
	lint := command(t.Context(), dir, "promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(metrics)
	output(t, lint)
}
