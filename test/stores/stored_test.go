//go:build unix

package stores_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc"
	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemmq"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/store/cryptstore"
)

// storedWork makes a request of every kind. Each piece of work gives a random answer, so only its record can give that again.
// Requests may be added, and never changed: fixtures hold their records.
type storedWork struct {
	Token string
	// TenantToken is missing from the fixtures of format 1, which also lack the requests of forTenant.
	TenantToken string `json:",omitempty"`
	// Reopened says that the fixture has the records of reopenOperations.
	Reopened bool `json:",omitempty"`
	Answers  map[string]string
}

var keptForever = idem.Policy{Retention: idem.Forever, KeepUnknown: idem.Forever}

func randomText(context.Context) (string, error) { return rand.Text(), nil }

func (s *storedWork) request(t *testing.T, store idem.Store) map[string]string {
	t.Helper()
	ctx, answers := t.Context(), map[string]string{}
	engine := testkit.NewInstance(t, store, idem.Options{Instance: "fixture", Policy: keptForever}).Engine
	s.overHTTP(t, engine, answers)
	if isNew := s.Answers == nil; isNew || s.TenantToken != "" {
		s.forTenant(t, engine, answers)
	}
	if isNew := s.Answers == nil; isNew {
		s.Reopened = true
		reopenOperations(t, engine, answers)
	} else if s.Reopened {
		resumeOperations(t, engine, answers)
	}

	encrypted := testkit.NewInstance(t, testkit.Must(cryptstore.New(store, strings.Repeat("A", 43)+"=")), idem.Options{Instance: "fixture", Policy: keptForever}).Engine
	answers["call"] = testkit.Must(idem.Do(ctx, engine, idem.Call{Op: "charge", Key: "k", Input: []int{1}}, randomText))
	answers["encrypted"] = testkit.Must(idem.Do(ctx, encrypted, idem.Call{Op: "encrypted", Key: "k"}, randomText))
	_, err := idem.Do(ctx, engine, idem.Call{Op: "steps", Key: "k", Policy: idem.Policy{OnFailure: idem.Rerun}}, func(ctx context.Context) (int, error) {
		answers["step"] = testkit.Must(idem.Step(ctx, "reserve", randomText)) + " " + idem.ChildKey(ctx, "bank")
		return 0, io.EOF
	})
	if !errors.Is(err, io.EOF) {
		t.Errorf("the work with a step ended with %v", err)
	}

	consumer := testkit.Must(idemmq.New(engine, idemmq.Options[idemmq.Message]{Name: "billing", Policy: keptForever}, func(m idemmq.Message) idemmq.Message { return m }))
	for name, message := range map[string]idemmq.Message{"message": {Source: "orders", ID: "m1", Payload: []byte("p")}, "position": {Source: "orders", Position: "7"}} {
		answers[name] = string(consumer.Handle(ctx, message, func(context.Context, idemmq.Message) ([]byte, error) { return []byte(rand.Text()), nil }).Output)
	}

	intercept := testkit.Must(idemgrpc.UnaryServerInterceptor(engine, idemgrpc.Options{}))
	reply := testkit.Must(intercept(metadata.NewIncomingContext(ctx, metadata.Pairs("idempotency-key", "k", "authorization", "alice")), wrapperspb.Int32(7),
		&grpc.UnaryServerInfo{FullMethod: "/shop.Shop/Pay"}, func(context.Context, any) (any, error) { return wrapperspb.String(rand.Text()), nil }))
	text, _ := reply.(*wrapperspb.StringValue)
	answers["grpc"] = text.GetValue()
	return answers
}

func (s *storedWork) overHTTP(t *testing.T, engine *idem.Engine, answers map[string]string) {
	t.Helper()
	const form, multipart = "application/x-www-form-urlencoded", "multipart/form-data; boundary=b"
	guard := testkit.Must(idemhttp.New(engine, idemhttp.Options{Policy: keptForever, ScopeFrom: []string{"cookie:session"}, ReplayDuplicates: true}))
	request := func(path, contentType, body string) *http.Request {
		return testkit.NewRequest(t.Context(), "POST", "http://shop.example/"+path, body, "Content-Type: "+cmp.Or(contentType, "application/json"),
			"Idempotency-Key: "+path, "Idempotent-Token: "+s.Token, "Cookie: session=s", "Authorization: alice")
	}
	if s.Token == "" {
		s.Token = testkit.Must(guard.IssueToken(request("", "", ""))).Value
	}
	for name, c := range map[string]struct {
		guard             *idemhttp.Guard
		contentType, body string
	}{
		"key":      {guard, "", `{"b":[1.0,"é"],"a":"` + strings.Repeat("x", 600) + `"}`},
		"unknown":  {guard, "text/plain", "lost"},
		"token":    {guard.Token(), form, "b=2&a=1"},
		"digest":   {guard.Digest(), multipart, "--b\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--b--\r\n"},
		"resource": {guard.Resource("xml:id"), "text/xml", "<order><id>7</id></order>"},
		"webhook":  {guard.Webhook(idemhttp.Webhook{Sender: idemhttp.Stripe, VerifyUpstream: true}), "", `{"id":"evt_1"}`},
	} {
		w := httptest.NewRecorder()
		c.guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			if name == "unknown" {
				answers["unknown ran"] = "true"
				panic(http.ErrAbortHandler)
			}
			fmt.Fprint(w, rand.Text())
		})).ServeHTTP(w, request(name, c.contentType, c.body))
		answers[name] = cmp.Or(w.Header().Get("Idempotency-Error"), w.Body.String())
	}
}

// forTenant makes the requests that format 2 added: records and a token that are bound to a tenant, and responses with cookies.
func (s *storedWork) forTenant(t *testing.T, engine *idem.Engine, answers map[string]string) {
	t.Helper()
	guard := testkit.Must(idemhttp.New(engine, idemhttp.Options{Policy: keptForever, StoreCookies: true}))
	request := func(tenant string) *http.Request {
		return testkit.NewRequest(t.Context(), "POST", "http://shop.example/pay", "", "Idempotency-Key: tenant", "Idempotent-Token: "+s.TenantToken,
			"X-Tenant-Id: "+tenant, "Private-Token: alice", "Cookie: session=s; cart=7; _ga="+rand.Text())
	}
	if s.TenantToken == "" {
		s.TenantToken = testkit.Must(guard.IssueToken(request("north"))).Value
	}
	send := func(guard *idemhttp.Guard, tenant string) *httptest.ResponseRecorder {
		w := httptest.NewRecorder()
		guard.Wrap(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Set-Cookie", "session="+rand.Text())
			fmt.Fprint(w, rand.Text())
		})).ServeHTTP(w, request(tenant))
		return w
	}
	keyed := send(guard, "north")
	answers["tenant's key"], answers["tenant's cookie"] = keyed.Body.String(), keyed.Header().Get("Set-Cookie")
	answers["tenant's token"] = send(guard.Token(), "north").Body.String()
	answers["other tenant's key"] = send(guard, "south").Header().Get("Idempotency-Error")
	answers["other tenant's token"] = send(guard.Token(), "south").Header().Get("Idempotency-Error")

	intercept := testkit.Must(idemgrpc.UnaryServerInterceptor(engine, idemgrpc.Options{}))
	incoming := metadata.NewIncomingContext(t.Context(), metadata.Pairs("idempotency-key", "tenant", "x-tenant-id", "north", "cookie", "session=s"))
	reply := testkit.Must(intercept(incoming, wrapperspb.Int32(7), &grpc.UnaryServerInfo{FullMethod: "/shop.Shop/Pay"},
		func(context.Context, any) (any, error) { return wrapperspb.String(rand.Text()), nil }))
	text, _ := reply.(*wrapperspb.StringValue)
	answers["tenant's grpc"] = text.GetValue()
}

// withSteps makes one attempt at an operation that has a variant and credentials. It returns the results of these steps.
func withSteps(t *testing.T, engine *idem.Engine, key string, policy idem.Policy, ending idem.Report, steps ...string) (results string, _ idem.ID) {
	t.Helper()
	request := idem.Request{Strategy: "fixture", Key: key, Variant: []byte("dry run"), Credentials: []byte("alice"), Policy: policy}
	answer := testkit.Must(engine.Execute(t.Context(), &request, func(run *idem.Run) idem.Report {
		for _, step := range steps {
			results += testkit.Must(idem.Step(run.Context(), step, randomText))
		}
		return ending
	}))
	return results, answer.Receipt.ID
}

// reopenOperations leaves an operation that may be resumed, and one that has been released. The step log of the second
// has a step that was undone, and has been copied, so that it holds a result whose own record is going to expire.
func reopenOperations(t *testing.T, engine *idem.Engine, answers map[string]string) {
	t.Helper()
	answers["resumable"], _ = withSteps(t, engine, "resumable", keptForever, idem.Report{Outcome: idem.WorkRefused}, "a")

	failed, undone := idem.Report{Outcome: idem.WorkFailed}, idem.Report{Outcome: idem.WorkFailed, Err: idem.Retryable(io.EOF)}
	brief, lasting := idem.Policy{OnFailure: idem.Rerun, KeepUnknown: time.Minute}, idem.Policy{OnFailure: idem.Rerun}
	withSteps(t, engine, "released", brief, failed, "a", "b")
	withSteps(t, engine, "released", lasting, undone, "b")
	var id idem.ID
	answers["released"], id = withSteps(t, engine, "released", lasting, failed, "a", "b")
	testkit.Check(engine.Release(t.Context(), testkit.Must(engine.Lookup(t.Context(), id))))
}

func resumeOperations(t *testing.T, engine *idem.Engine, answers map[string]string) {
	t.Helper()
	succeeded := idem.Report{Outcome: idem.WorkSucceeded, Result: []byte("done")}
	answers["resumable"], _ = withSteps(t, engine, "resumable", keptForever, succeeded, "a")
	answers["released"], _ = withSteps(t, engine, "released", keptForever, succeeded, "a", "b")
}
