package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/internal/census"
)

const (
	recoverTime      = 10 * time.Second
	maxRecoveredSize = 16 << 20
)

// question is the JSON body that describes an unknown record to the application at recover_url.
type question struct {
	ID        string            `json:"id"`
	Key       string            `json:"key"`
	Strategy  string            `json:"strategy"`
	Scope     string            `json:"scope"`
	Method    string            `json:"method"`
	Path      string            `json:"path"`
	Labels    map[string]string `json:"labels"`
	Attempt   int               `json:"attempt"`
	StartedAt time.Time         `json:"started_at"`
}

// verdict is the application's answer to a question.
type verdict struct {
	Outcome string            `json:"outcome"`
	Status  int               `json:"status"`
	Headers map[string]string `json:"headers"`
	Body    string            `json:"body"`
}

var verdicts = map[string]idem.Verdict{"happened": idem.Happened, "never_happened": idem.NeverHappened, "unknown": idem.StillUnknown}

// recoverAt returns a recover hook that asks the application at url. The hook accepts only an explicit verdict.
// A 404 does not count as "never happened": it could come from a wrong URL, and must not let the work run again.
func (p *proxy) recoverAt(url string) idem.RecoverFunc[idemhttp.Response] {
	return func(ctx context.Context, info idem.Info) (recovered idemhttp.Response, _ idem.Verdict, _ error) {
		asked := question{info.ID.String(), info.Key, info.Strategy, info.Scope, info.Method, info.Path, census.Labels(&info), info.Attempt, info.StartedAt.UTC()}
		answer, err := p.ask(ctx, url, &asked)
		found, known := verdicts[answer.Outcome]
		if err != nil {
			return recovered, idem.StillUnknown, fmt.Errorf("recover_url: %s", quotedInput.ReplaceAllString(err.Error(), "$1"))
		}
		if !known {
			return recovered, idem.StillUnknown, errors.New("recover_url: the answer's outcome is not happened, never_happened or unknown")
		}
		recovered = idemhttp.Response{Status: answer.Status, Header: http.Header{}, Body: []byte(answer.Body)}
		for name, value := range answer.Headers {
			recovered.Header.Add(name, value)
		}
		return recovered, found, nil
	}
}

func (p *proxy) ask(ctx context.Context, url string, asked *question) (answer verdict, err error) {
	ctx, cancel := context.WithTimeout(ctx, recoverTime)
	defer cancel()
	body, err := json.Marshal(asked)
	if err != nil {
		return answer, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	if password, has := request.URL.User.Password(); has {
		request.SetBasicAuth(request.URL.User.Username(), password)
	}
	response, err := p.transport.RoundTrip(request) // unlike a client, a transport follows no redirect
	if err != nil {
		return answer, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("it answered %d, and not 200", response.StatusCode)
	}
	err = json.NewDecoder(io.LimitReader(response.Body, maxRecoveredSize)).Decode(&answer)
	return answer, err
}
