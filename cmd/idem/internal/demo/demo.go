// Package demo sends repeated requests to a small payment service, first directly and then through a gateway.
package demo

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Run plays each story without and with idem, and prints how often the service charged.
// It returns an error if idem let a repeat through.
func Run(ctx context.Context, out io.Writer) (err error) {
	payments := &service{}
	stage, err := newStage(ctx, payments, map[string][]string{"admin-listen": {"off"}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stage.close(ctx)) }()

	var report report
	for _, story := range stories {
		err = story.play(ctx, newCustomer(stage.client, stage.bareURL, payments))
		if err != nil {
			return err
		}
		bare := payments.takeBill()
		guarded := newCustomer(stage.client, stage.gateway.URL(), payments)
		err = story.play(ctx, guarded)
		if err != nil {
			return err
		}
		report = append(report, row{story.title, bare, payments.takeBill(), guarded.repeatsGot()})
	}
	if _, err := io.WriteString(out, report.String()); err != nil {
		return err
	}
	return report.check()
}

// row is one story's line in the report: the charges without idem (bare) and with it (guarded).
type row struct {
	title         string
	bare, guarded bill
	repeatsGot    string
}

type report []row

func (r report) check() error {
	for _, row := range r {
		if row.guarded != (bill{1, price}) {
			return fmt.Errorf("%s: idem let %s through", strings.ToLower(row.title), plural(row.guarded.charges, "charge"))
		}
	}
	return nil
}

func (b bill) String() string {
	return fmt.Sprintf("%2d %-7s %5s", b.charges, strings.Fields(plural(b.charges, "charge"))[1], fmt.Sprintf("$%d", b.dollars))
}

func (r report) String() string {
	var text strings.Builder
	line := func(title, bare, guarded, repeats string) {
		text.WriteString(strings.TrimRight(fmt.Sprintf("  %-22s %-18s %-17s %s", title, bare, guarded, repeats), " ") + "\n")
	}
	fmt.Fprintf(&text, "%d customers each mean to pay $%d once. Their requests go to a small payment\n"+
		"service, first directly and then through idem. The service counted:\n\n", len(r), price)
	line("", "WITHOUT IDEM", "WITH IDEM", "THE REPEATS GOT")
	var bare, guarded bill
	for _, row := range r {
		line(row.title, row.bare.String(), row.guarded.String(), row.repeatsGot)
		bare = bill{bare.charges + row.bare.charges, bare.dollars + row.bare.dollars}
		guarded = bill{guarded.charges + row.guarded.charges, guarded.dollars + row.guarded.dollars}
	}
	text.WriteString("\n")
	line("In all", bare.String(), guarded.String(), "")
	text.WriteString("\nTo protect your own API, send requests with an Idempotency-Key header to:\n\n" +
		"  idem serve --upstream http://127.0.0.1:3000\n")
	return text.String()
}
