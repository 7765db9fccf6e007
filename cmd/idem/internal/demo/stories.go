package demo

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/idem/idem/idemhttp"
)

const (
	price     = 25
	stormSize = 50
)

// story is one customer who means to pay once.
type story struct {
	title string
	play  func(context.Context, *customer) error
}

var stories = []story{
	{"A double click", func(ctx context.Context, c *customer) error { return c.payAtOnce(ctx, 2) }},
	{fmt.Sprintf("A storm of %d retries", stormSize), func(ctx context.Context, c *customer) error { return c.payAtOnce(ctx, stormSize) }},
	{"A lost reply", func(ctx context.Context, c *customer) error {
		doomed, hangUp := context.WithCancel(ctx)
		defer hangUp()
		c.service.afterNextCharge(hangUp)
		_ = c.pay(doomed, price) // the connection drops once the card is charged
		return c.pay(ctx, price)
	}},
	{"A changed amount", func(ctx context.Context, c *customer) error {
		return errors.Join(c.pay(ctx, price), c.pay(ctx, 10*price))
	}},
}

// customer sends every request with one key, and notes how repeats are answered.
type customer struct {
	client  *http.Client
	url     string
	service *service
	key     string
	// order holds further JSON members for the request's body, each followed by a comma.
	order string

	mu      sync.Mutex
	replays int
	refusal string
}

func newCustomer(client *http.Client, url string, service *service) *customer {
	return &customer{client: client, url: url, service: service, key: rand.Text()}
}

func (c *customer) pay(ctx context.Context, dollars int) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+"/payments", strings.NewReader(fmt.Sprintf(`{%s"dollars":%d}`, c.order, dollars)))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(idemhttp.DefaultKeyHeader, c.key)
	response, err := c.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	if response.Header.Get(idemhttp.ReplayedHeader) != "" {
		c.replays++
	}
	if code := response.Header.Get(idemhttp.ErrorHeader); code != "" {
		c.refusal = fmt.Sprintf("%d %s", response.StatusCode, code)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func (c *customer) payAtOnce(ctx context.Context, times int) error {
	errs := make([]error, times)
	var requests sync.WaitGroup
	for i := range errs {
		requests.Go(func() { errs[i] = c.pay(ctx, price) })
	}
	requests.Wait()
	return cmp.Or(errs...)
}

func (c *customer) repeatsGot() string { return cmp.Or(c.refusal, plural(c.replays, "replay")) }

func plural(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
