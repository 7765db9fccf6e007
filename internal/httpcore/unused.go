package httpcore

import (
	"cmp"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/idem/idem/caller"
	"github.com/idem/idem/internal/verify/webhook"
)

// Use says when an option has no effect. Setting it is then an error, since it promises what does not happen.
type Use struct {
	// Field is the option's name in Go, here and in package idemhttp. Setting is its name in the gateway.
	Field, Setting string
	// WhyNot returns the reason why the option has no effect among these options, or "" if it has one.
	WhyNot func(*Options) string
}

// Uses lists the options that can be without effect. It leaves out those that say who
// the caller is and how long a token lasts, since a guard of any strategy can issue tokens.
func Uses() []Use {
	return []Use{
		{"Required", "required", whyNoKey},
		{"KeyHeader", "key_header", whyNoKeyHeader},
		{"Ignore", "ignore", whyNoComparison},
		{"CompareBytes", "fingerprint", whyNoComparison},
		{"Labels", "labels", WhyNoRecord},
		{"RejectDuplicates", "on_duplicate", WhyNoRecord},
		{"ReplayDuplicates", "on_duplicate", WhyNoRecord},
		{"Recover", "recover_url", WhyNoRecord},
		{"Policy.Retention", "retention", WhyNoRecord},
		{"Policy.OnFailure", "on_failure", WhyNoRecord},
		{"Policy.KeepUnknown", "keep_unknown", whyNoKeepUnknown},
		{"StoreCookies", "store_cookies", whyNoReplay},
		{"InProgressStatus", "in_progress_status", whyNoInProgressStatus},
		{"Policy.Lease", "lease", whyNoWork},
		{"Policy.Wait", "wait", whyNoWork},
		{"Policy.Timeout", "timeout", whyNoWork},
		{"MaxRequestBytes", "max_request_size", whyNoWork},
		{"MaxResponseBytes", "max_response_size", whyNoWork},
		{"BodyTimeout", "body_timeout", whyNoWork},
		{"Outcome", "outcome", whyNoWork},
		{"Webhook.Tolerance", "tolerance", whyNoTimestamp},
	}
}

// In returns the option's field in a struct of options.
func (u Use) In(options reflect.Value) reflect.Value {
	for name := range strings.SplitSeq(u.Field, ".") {
		options = options.FieldByName(name)
	}
	return options
}

// CheckUsed returns an error for an option that has no effect, unless it is inherited: a default need not suit every route.
func (o *Options) CheckUsed(inherited *Options) error {
	for _, use := range Uses() {
		own, theirs := use.In(reflect.ValueOf(*o)), use.In(reflect.ValueOf(*inherited))
		same := reflect.DeepEqual(own.Interface(), theirs.Interface()) || own.Kind() == reflect.Func && !theirs.IsNil()
		empty := own.IsZero() || own.Kind() == reflect.Slice && own.Len() == 0
		if why := use.WhyNot(o); why != "" && !same && !empty {
			return Mismatch{fmt.Errorf("the option %s has no effect, since %s: leave it out", use.Field, why)}
		}
	}
	if o.Strategy == Off && o.Webhook.isSet() && !inherited.Webhook.isSet() {
		return Mismatch{fmt.Errorf("the option Webhook has no effect, since %s, so nothing would be verified: leave it out", WhyNoRecord(o))}
	}
	return nil
}

func because(applies bool, reason string) string {
	if applies {
		return reason
	}
	return ""
}

// WhyNoRecord returns the reason why requests get no record, or "" if they do.
func WhyNoRecord(o *Options) string { return because(o.Strategy == Off, "the strategy is off") }

func whyNoWork(o *Options) string {
	return because(o.Strategy == Off && !o.Lock.isSet(), "the strategy is off and there is no lock")
}

func whyNoKey(o *Options) string {
	return because(cmp.Or(o.Strategy, Key) != Key, "the strategy is "+string(o.Strategy)+", and only the strategy key reads a key")
}

// whyNoKeyHeader allows a name such as X-Client-Token under any strategy, since it keeps that header from counting as a credential.
func whyNoKeyHeader(o *Options) string {
	return because(o.Strategy == Webhook || caller.RoleOf(o.KeyHeader) == caller.Unrelated, whyNoKey(o))
}

func whyNoComparison(o *Options) string {
	return cmp.Or(WhyNoRecord(o), because(o.Strategy == Webhook, "a webhook's deliveries are matched by their id alone"))
}

func whyNoKeepUnknown(o *Options) string {
	return cmp.Or(WhyNoRecord(o), because(o.Strategy == Digest, "every record of a digest lasts the retention"))
}

func whyNoReplay(o *Options) string {
	rejects := o.RejectDuplicates || o.Strategy == Digest && !o.ReplayDuplicates
	return cmp.Or(WhyNoRecord(o), because(rejects, "duplicates are rejected, and not replayed"))
}

func whyNoInProgressStatus(o *Options) string {
	gone := o.Strategy == Webhook && o.InProgressStatus == http.StatusGone
	return cmp.Or(WhyNoRecord(o), because(gone, "a webhook is never answered with 410, which tells a sender to stop"))
}

func whyNoTimestamp(o *Options) string {
	hook := &o.Webhook
	sender := webhook.Find(hook.Sender)
	checked := o.Strategy == Webhook && !hook.VerifyUpstream && !hook.VerifyFunc && sender != nil && sender.Timed
	return because(!checked, "no signed timestamp is checked")
}
