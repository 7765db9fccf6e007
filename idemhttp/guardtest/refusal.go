package guardtest

import (
	"context"
	"net/http"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

// invitedRetry has a handler finish a step and then pass on lock-busy, as from a guard or a service further in.
func invitedRetry(s *suite) {
	steps := 0
	s.start(idemhttp.Options{}, func(c Call) {
		testkit.Must(idem.Step(c.Context(), "reserve", func(context.Context) (int, error) {
			steps++
			return steps, nil
		}))
		if s.runs.Load() > 1 {
			created(c)
			return
		}
		c.AddHeader(idemhttp.ErrorHeader, string(idem.ErrLockBusy))
		c.AddHeader(idemhttp.ShouldRetryHeader, "true")
		c.Send(http.StatusConflict, "busy")
	})
	if first := s.post(); first.Status != http.StatusConflict {
		s.Fatalf("the first answer is %+v", first)
	}
	resumed := s.post().WantFresh(s, 201)
	s.post().WantReplayOf(s, resumed)
	if steps != 1 {
		s.Errorf("the step ran %d times", steps)
	}
}
