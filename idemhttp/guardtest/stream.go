package guardtest

import (
	"bufio"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"io"
	"net/http"
	"slices"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/testkit"
)

// noise does not shrink when it is compressed.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.Read(data) // never fails
	return string(data)
}

func largeResponse(s *suite) {
	body := noise(300 << 10)
	s.start(idemhttp.Options{MaxResponseBytes: 100 << 10}, func(c Call) {
		c.AddHeader("Location", "/reports/7")
		if len(c.Body()) == 0 {
			c.Send(http.StatusOK, body)
			return
		}
		c.Stream("text/plain", func(send func(string)) error {
			send(body[:50<<10])
			send(body[50<<10:])
			return nil
		})
	})
	for _, how := range []string{"", "streamed"} {
		if first := s.send("POST", "/items/7", how, theKey+how).WantFresh(s, 200); first.Body != body {
			s.Errorf("%d of %d bytes arrived", len(first.Body), len(body))
		}
		s.send("POST", "/items/7", how, theKey+how).WantRefusal(s, 410, "result-not-stored", false).WantHeader(s, "Location", "/reports/7")
	}
	s.wantRuns(2)
}

func bodiesOnDisk(s *suite) {
	body := hex.EncodeToString([]byte(noise(150 << 10)))
	s.start(idemhttp.Options{Buffers: idemhttp.Buffers{MaxMemoryBytes: 1}}, func(c Call) {
		if request := c.Body(); len(request) > 0 {
			c.AddHeader("Content-Type", "text/plain")
			c.Send(http.StatusOK, string(request))
			return
		}
		c.Stream("text/plain", func(send func(string)) error {
			for part := range slices.Chunk([]byte(body), 7000) {
				send(string(part))
			}
			return nil
		})
	})
	for key, request := range map[string]string{theKey + "-echoed": body, theKey + "-streamed": ""} {
		first := s.send("POST", "/items/7", request, key).WantFresh(s, 200)
		if first.Body != body {
			s.Errorf("%d of %d bytes arrived, or other bytes", len(first.Body), len(body))
		}
		s.send("POST", "/items/7", request, key).WantReplayOf(s, first)
		s.send("POST", "/items/7", request, key, "Accept-Encoding: identity").WantReplayOf(s, first)
	}
	s.wantRuns(2)
}

func streamed(s *suite) {
	s.start(idemhttp.Options{}, func(c Call) {
		c.Stream("text/plain", func(send func(string)) error {
			send(novel())
			send("the end")
			return nil
		})
	})
	first := s.post().WantFresh(s, 200).WantText(s, "the end")
	s.post().WantReplayOf(s, first).WantHeader(s, "Content-Type", "text/plain")
	s.wantRuns(1)
}

func events(s *suite) {
	received := make(chan struct{})
	s.start(idemhttp.Options{}, func(c Call) {
		c.Stream("text/event-stream", func(send func(string)) error {
			send("data: 1\n")
			<-received
			send("data: 2\n")
			return nil
		})
	})
	response := testkit.Must(s.client.Do(s.request("POST", "/items/7", `{"amount":1}`, theKey, "Accept-Encoding: identity"))) //nolint:bodyclose // on the next line
	defer response.Body.Close()
	lines := bufio.NewReader(response.Body)
	first := testkit.Must(lines.ReadString('\n'))
	close(received)
	s.post().WantReplayOf(s, testkit.Answer{Status: 200, Body: first + string(testkit.Must(io.ReadAll(lines)))}).WantText(s, "data: 1\ndata: 2\n")
}

func cutOff(s *suite) {
	s.start(idemhttp.Options{}, func(c Call) {
		c.Stream(string(c.Body()), func(send func(string)) error {
			send("data: " + novel() + "\n")
			return errors.New("the source has failed")
		})
	})
	for _, accepted := range []string{"gzip", "identity"} {
		if accepted == "gzip" && s.inside && s.framework.CompressionHidesErrors {
			continue
		}
		ask := func(kind string) testkit.Answer {
			return s.send("POST", "/items/7", kind, theKey+kind+accepted, "Accept-Encoding: "+accepted)
		}
		if answer := ask("text/event-stream"); answer.Err == nil {
			s.Errorf("with %s, the stream was finished cleanly: %d %.40q", accepted, answer.Status, answer.Body)
		}
		ask("text/event-stream").WantRefusal(s, 500, "outcome-unknown", false)
		ask("text/plain").WantRefusal(s, 502, "outcome-unknown", false)
	}
}
