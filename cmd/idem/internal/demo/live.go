package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// RunWithDashboard does what [Run] does. It then serves the dashboard at the address, and sends live traffic until ctx ends.
func RunWithDashboard(ctx context.Context, out io.Writer, address string) (err error) {
	stage, err := newStage(ctx, &service{}, map[string][]string{
		"admin-listen": {address}, "instance": {"demo"}, "labels": {"json:order_id,json:customer"},
		// These are short, so that the record of a lost reply can soon be released without force.
		"lease": {"1s"}, "timeout": {"2s"},
		// Records expire, so that memory stays level however long this runs.
		"retention": {"10m"}, "keep-unknown": {"1h"},
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stage.close(ctx)) }()
	if err := Run(ctx, out); err != nil {
		return err
	}
	if _, err := fmt.Fprintf(out, "\nMore customers are paying now, and some replies get lost. Watch and settle them at:\n\n"+
		"  %s/\n\nPress Ctrl-C to stop.\n", stage.gateway.AdminURL()); err != nil {
		return err
	}
	stage.sendCustomers(ctx)
	return nil
}

// maxCustomers limits how many customers pay at once, so that they do not pile up if the machine stalls.
const maxCustomers = 32

// sendCustomers starts one customer after another until ctx ends, and then waits for the last of them.
func (s *stage) sendCustomers(ctx context.Context) {
	var customers sync.WaitGroup
	defer customers.Wait()
	slots := make(chan struct{}, maxCustomers)
	for order, start := 0, time.Now(); pause(ctx, gapAt(time.Since(start))); order++ {
		slots <- struct{}{}
		customers.Go(func() {
			defer func() { <-slots }()
			_ = s.playCustomer(ctx, order) // the dashboard shows what became of it
		})
	}
}

// gapAt returns the time to wait before the next customer. The rate rises and falls, as a shop's traffic does.
func gapAt(elapsed time.Duration) time.Duration {
	perSecond := 9 + 3*math.Sin(elapsed.Seconds()/13)
	return time.Duration((0.5 + rand.Float64()) / perSecond * float64(time.Second))
}

// pause waits for the given time. It returns false if ctx ends first.
func pause(ctx context.Context, length time.Duration) (goOn bool) {
	select {
	case <-time.After(length):
		return true
	case <-ctx.Done():
		return false
	}
}

// playCustomer sends one customer's requests. Rare events, such as a lost reply, are chosen by the order's number
// and not by chance, so that each of them appears within the first seconds.
func (s *stage) playCustomer(ctx context.Context, order int) error {
	c, dollars := newCustomer(s.client, s.gateway.URL(), nil), 5+rand.IntN(95)
	c.order = fmt.Sprintf(`"order_id":"ord-%d","customer":"cus-%d",`, 10001+order, 100+rand.IntN(900))
	retry := func(dollars int) error {
		if !pause(ctx, rand.N(time.Second)) {
			return ctx.Err()
		}
		return c.pay(ctx, dollars)
	}
	luck := rand.IntN(100)
	switch {
	case order%173 == 0 || order == 2 || order == 9:
		c.order += `"lose_reply":true,`
		return errors.Join(c.pay(ctx, dollars), retry(dollars))
	case order%41 == 5:
		return errors.Join(c.pay(ctx, dollars), retry(10*dollars))
	case order%97 == 7:
		return c.payAtOnce(ctx, 5+rand.IntN(8))
	case luck < 12:
		return c.payAtOnce(ctx, 2)
	case luck < 27:
		return errors.Join(c.pay(ctx, dollars), retry(dollars))
	default:
		return c.pay(ctx, dollars)
	}
}
