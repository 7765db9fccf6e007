package config_test

import (
	"cmp"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/internal/testkit"
)

const repository = "../../../../"

func shipped(path string) string { return string(testkit.Must(os.ReadFile(repository + path))) }

func secondsIn(text, pattern string) time.Duration {
	return time.Duration(testkit.Must(strconv.Atoi(regexp.MustCompile(pattern).FindStringSubmatch(text)[1]))) * time.Second
}

func TestDocsNameEverySetting(t *testing.T) {
	page := shipped("docs/configuration.md")
	for _, setting := range config.Settings() {
		if !strings.Contains(page, "`"+setting.Name+"`") {
			t.Errorf("the setting %s is not documented", setting.Name)
		}
	}
}

func TestSystemdUnitStartsTheGatewayAndGivesItTimeToStop(t *testing.T) {
	unit := shipped("deploy/debian/idem.service")
	c := testkit.Must(config.Load(config.Input{File: repository + "deploy/debian/idem.yaml"}))
	if secondsIn(unit, `TimeoutStopSec=(\d+)`) <= c.ShutdownTimeout || !strings.Contains(unit, "ExecStart=/usr/bin/idem serve --config /etc/idem/idem.yaml\n") {
		t.Errorf("the unit does not start it, or cuts off a stop of %v", c.ShutdownTimeout)
	}
}

// examplePod returns the Kubernetes example, and the settings that its gateway gets.
func examplePod() (string, *config.Config) {
	pod, variables := shipped("deploy/kubernetes/sidecar.yaml"), []string{"IDEM_STORE=postgres://db/shop", "IDEM_ADMIN_TOKEN=t"}
	for _, found := range regexp.MustCompile(`name: (IDEM_\w+), value: "(.*)"`).FindAllStringSubmatch(pod, -1) {
		variables = append(variables, found[1]+"="+found[2])
	}
	return pod, testkit.Must(config.Load(config.Input{Environment: variables}))
}

func TestPodHasDiskForAllThatItMaySpool(t *testing.T) {
	const defaultSpoolSize, firstResponseFactor = 4 << 30, 4
	pod, c := examplePod()
	volume := testkit.Must(humanize.ParseBytes(regexp.MustCompile(`sizeLimit: (\w+)`).FindStringSubmatch(pod)[1]))
	most := firstResponseFactor * cmp.Or(c.Defaults.Guard.Buffers.MaxSpoolBytes, defaultSpoolSize)
	if uint64(most) >= volume {
		t.Errorf("the gateway may spool %d bytes, and its volume holds %d", most, volume)
	}
}

func TestPodHasValidSettingsAndTimeToStop(t *testing.T) {
	pod, c := examplePod()
	if len(c.Warnings) > 0 || secondsIn(pod, `terminationGracePeriodSeconds: (\d+)`) <= secondsIn(pod, `sleep: \{seconds: (\d+)`)+c.ShutdownTimeout {
		t.Errorf("it warns %q, or cuts off a stop of %v", c.Warnings, c.ShutdownTimeout)
	}
}
