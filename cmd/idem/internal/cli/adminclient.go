package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/idem/idem"
	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/idemadmin"
)

// adminTime limits one call to the admin API. It is long enough for a change of 10,000 records.
const adminTime = 5 * time.Minute

// adminClient calls the admin API. If the user names a store and not a gateway, that API runs in this process.
type adminClient struct {
	ctx   context.Context
	base  *url.URL
	token string
	send  func(*http.Request) (*http.Response, error)
}

// withAdmin adds the flags that say where the records are. It returns the function that runs the command, by calling use with a client.
func withAdmin(command *cobra.Command, process Process, use func(*adminClient) error) func(*cobra.Command, []string) error {
	address := command.Flags().String("admin", "", "the `URL` of a gateway's admin listener, or of a mounted idemadmin (default http://127.0.0.1:8081)")
	input := addSettings(command, process, "store", "namespace")
	command.Flag("store").Usage = "the store to open instead, as for idem serve"
	command.MarkFlagsMutuallyExclusive("admin", "store")
	return failing(func(command *cobra.Command) error {
		c, err := config.LoadPartial(*input)
		if err != nil {
			return err
		}
		// A bare transport follows no redirect, so the token goes to no other address.
		client := &adminClient{ctx: command.Context(), token: c.AdminToken, send: http.DefaultTransport.RoundTrip}
		if *address == "" && (input.Flags["store"] != nil || c.Store.Name != "" && !c.Store.Volatile) {
			return client.onStore(c, process.Stderr, use)
		}
		if input.Flags["namespace"] != nil {
			return errors.New("--namespace goes with --store: an admin listener has only the records of its own")
		}
		*address = cmp.Or(*address, c.AdminListen)
		if !strings.Contains(*address, "://") {
			*address = "http://" + *address
		}
		client.base, err = url.Parse(*address)
		if err != nil || client.base.Host == "" {
			return errors.New("--admin is not a URL such as http://127.0.0.1:8081")
		}
		return use(client)
	})
}

// onStore opens the store, serves the admin API on it inside this process, and calls use.
func (a *adminClient) onStore(c *config.Config, stderr io.Writer, use func(*adminClient) error) error {
	if c.Store.Open == nil || c.Store.Volatile {
		return fmt.Errorf("%s has no records that another process can read: name a gateway with --admin", c.Store.Name)
	}
	if file, isFile := strings.CutPrefix(c.Store.Name, "sqlite:"); isFile {
		// Opening a file that does not exist would create an empty store, in which everything looks settled.
		if _, err := os.Stat(file); err != nil {
			return err
		}
	}
	log := slog.New(slog.NewTextHandler(stderr, nil))
	store, err := c.Store.Open(a.ctx, log)
	if err != nil {
		return err
	}
	engine, _ := idem.New(c.Encrypted(store), idem.Options{Namespace: c.Engine.Namespace, Logger: log}) // the options are valid
	a.base, a.token = &url.URL{Scheme: "http", Host: "localhost", Path: "/"}, rand.Text()
	api, _ := idemadmin.New(engine, idemadmin.Options{Token: a.token}) // this fails only for an engine without a store
	a.send = func(r *http.Request) (*http.Response, error) {
		recorder := httptest.NewRecorder()
		r.RemoteAddr = engine.Instance()
		api.ServeHTTP(recorder, r)
		return recorder.Result(), nil
	}
	return errors.Join(use(a), engine.Shutdown(a.ctx), store.Close())
}

// ask calls the admin API and decodes its answer. It sends a POST if there is a body, and otherwise a GET.
func ask[T idemadmin.Page | idemadmin.Record | idemadmin.Report](a *adminClient, target string, body []byte) (answer T, _ error) {
	ctx, cancel := context.WithTimeout(a.ctx, adminTime)
	defer cancel()
	method, name := http.MethodGet, a.base.Scheme+"://"+a.base.Host
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequestWithContext(ctx, method, name+strings.TrimSuffix(a.base.EscapedPath(), "/")+"/api/"+target, bytes.NewReader(body))
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	if a.token != "" {
		request.Header.Set("Authorization", "Bearer "+a.token)
	}
	response, err := a.send(request)
	if err != nil {
		return answer, fmt.Errorf("the admin API at %s did not answer: %w. Name it with --admin, or a store with --store", name, err)
	}
	defer response.Body.Close()
	switch response.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(response.Body).Decode(&answer)
		if err == nil && !reflect.ValueOf(answer).IsZero() {
			return answer, nil
		}
	case http.StatusUnauthorized:
		return answer, fmt.Errorf("the admin API at %s refused the token: set IDEM_ADMIN_TOKEN to its admin_token", name)
	default:
		var problem idemadmin.Problem
		err = json.NewDecoder(response.Body).Decode(&problem)
		if err == nil && problem.Detail != "" {
			return answer, errors.New(inert(problem.Detail))
		}
	}
	return answer, fmt.Errorf("%s answered %d, and not as idem's admin API: name the admin listener, which is not the one for clients", name, response.StatusCode)
}
