package check

import (
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
)

// response is a reply in the form in which it is compared with others. Its summary and replayHeader are safe to print.
type response struct {
	status       int // 0 if no response came
	accepted     bool
	members      map[string]member
	replayHeader string // the header that declares a replay, if any
	summary      string
	work         time.Duration
}

var (
	replayHeaderName = regexp.MustCompile(`(?i)replay|idempoten\w*-(cache|status|hit|result|duplicate)|^repeatability-result$`)
	replayValue      = regexp.MustCompile(`(?i)^(true|\?1|1|yes|hit|cached|replay|replayed|duplicate)$`)

	// keyRefusals are the statuses with which APIs refuse a key that is in use, or that was used for another request.
	keyRefusals = []int{http.StatusBadRequest, http.StatusConflict, http.StatusPreconditionFailed, http.StatusUnprocessableEntity, http.StatusLocked, http.StatusTooEarly}
)

func (c *Checker) interpret(got reply, key string) response {
	if got.err != nil {
		return response{summary: "no response (" + c.secrets.printable(got.err.Error()) + ")"}
	}
	r := response{status: got.status, work: got.work, summary: strings.TrimSpace(fmt.Sprint(got.status, " ", http.StatusText(got.status)))}
	location, err := url.Parse(got.header.Get("Location"))
	local := err == nil && (location.Host == "" || location.Scheme+"://"+location.Host == c.endpoint.origin())
	// A redirect within the site counts as accepted, because a form's handler redirects to what it has created.
	r.accepted = got.status/100 == 2 || local && (got.status == http.StatusFound || got.status == http.StatusSeeOther)
	for _, name := range slices.Sorted(maps.Keys(got.header)) {
		if value := got.header.Get(name); replayHeaderName.MatchString(name) && replayValue.MatchString(value) {
			r.replayHeader = c.secrets.printable(name + ": " + value)
		}
	}
	switch {
	case r.accepted:
		r.members = c.members(got, key)
	case got.status/100 == 3:
		r.summary += ", a redirect that was not followed"
	case len(got.body) > 0:
		r.summary += " (" + c.secrets.printable(errorText(got.body)) + ")"
	}
	return r
}

func (r response) refused() bool { return slices.Contains(keyRefusals, r.status) }

func (r response) replayed() bool { return r.replayHeader != "" }
