package idemhttp

import (
	"cmp"
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/idem/idem/caller"
	"github.com/idem/idem/internal/verify/webhook"
)

// optionUse says when an option has no effect. Setting the option is then an error, because the user expects something that will not happen.
type optionUse struct {
	field string
	// whyNot returns the reason why the option has no effect among these options, or "" if it has one.
	whyNot func(*Options) string
}

// optionUses lists the options that can be without effect. It leaves out those that say who
// the caller is and how long a token lasts, since a guard of any strategy can issue tokens.
var optionUses = []optionUse{
	{"Required", whyNoKey},
	{"KeyHeader", whyNoKeyHeader},
	{"Ignore", whyNoComparison},
	{"CompareBytes", whyNoComparison},
	{"Labels", whyNoRecord},
	{"RejectDuplicates", whyNoRecord},
	{"ReplayDuplicates", whyNoRecord},
	{"Recover", whyNoRecord},
	{"Policy.Retention", whyNoRecord},
	{"Policy.OnFailure", whyNoRecord},
	{"Policy.KeepUnknown", whyNoKeepUnknown},
	{"StoreCookies", whyNoReplay},
	{"InProgressStatus", whyNoInProgressStatus},
	{"Policy.Lease", whyNoWork},
	{"Policy.Wait", whyNoWork},
	{"Policy.Timeout", whyNoWork},
	{"MaxRequestBytes", whyNoWork},
	{"MaxResponseBytes", whyNoWork},
	{"BodyTimeout", whyNoWork},
	{"Outcome", whyNoWork},
	{"Webhook.Tolerance", whyNoTimestamp},
}

// in returns the option's field in a struct of options.
func (u optionUse) in(options *Options) reflect.Value {
	value := reflect.ValueOf(options).Elem()
	for name := range strings.SplitSeq(u.field, ".") {
		value = value.FieldByName(name)
	}
	return value
}

// WhyUnused returns the reason why a field, such as "Required" or "Policy.Retention", would have no effect
// among these options. It returns "" if the field would have one. It is for programs that read options from a file.
func (o Options) WhyUnused(field string) string {
	for _, use := range optionUses {
		if use.field == field {
			return use.whyNot(&o)
		}
	}
	return ""
}

// WithoutUnused returns the options with every field cleared that has no effect among them, and that [New] would refuse.
func (o Options) WithoutUnused() Options {
	cleared := o
	for _, use := range optionUses {
		if use.whyNot(&o) != "" {
			use.in(&cleared).SetZero()
		}
	}
	return cleared
}

// checkUsed returns an error for an option that has no effect, unless it is inherited: a default need not suit every route.
func (o *Options) checkUsed(inherited *Options) error {
	for _, use := range optionUses {
		own, theirs := use.in(o), use.in(inherited)
		same := reflect.DeepEqual(own.Interface(), theirs.Interface()) || own.Kind() == reflect.Func && !theirs.IsNil()
		empty := own.IsZero() || own.Kind() == reflect.Slice && own.Len() == 0
		if why := use.whyNot(o); why != "" && !same && !empty {
			return fmt.Errorf("the option %s has no effect, since %s: leave it out", use.field, why)
		}
	}
	if o.Strategy == StrategyOff && o.Webhook.isSet() && !inherited.Webhook.isSet() {
		return fmt.Errorf("the option Webhook has no effect, since %s, so nothing would be verified: leave it out", whyNoRecord(o))
	}
	return nil
}

func because(applies bool, reason string) string {
	if applies {
		return reason
	}
	return ""
}

// whyNoRecord returns the reason why requests get no record, or "" if they do.
func whyNoRecord(o *Options) string { return because(o.Strategy == StrategyOff, "the strategy is off") }

func whyNoWork(o *Options) string {
	return because(o.Strategy == StrategyOff && !o.Lock.isSet(), "the strategy is off and there is no lock")
}

func whyNoKey(o *Options) string {
	return because(cmp.Or(o.Strategy, StrategyKey) != StrategyKey, "the strategy is "+string(o.Strategy)+", and only the strategy key reads a key")
}

// whyNoKeyHeader allows a key header such as X-Client-Token under any strategy, since naming it keeps that header from counting as a credential.
func whyNoKeyHeader(o *Options) string {
	return because(o.Strategy == StrategyWebhook || caller.RoleOf(o.KeyHeader) == caller.Unrelated, whyNoKey(o))
}

func whyNoComparison(o *Options) string {
	return cmp.Or(whyNoRecord(o), because(o.Strategy == StrategyWebhook, "a webhook's deliveries are matched by their id alone"))
}

func whyNoKeepUnknown(o *Options) string {
	return cmp.Or(whyNoRecord(o), because(o.Strategy == StrategyDigest, "every record of a digest lasts the retention"))
}

func whyNoReplay(o *Options) string {
	rejects := o.RejectDuplicates || o.Strategy == StrategyDigest && !o.ReplayDuplicates
	return cmp.Or(whyNoRecord(o), because(rejects, "duplicates are rejected, and not replayed"))
}

func whyNoInProgressStatus(o *Options) string {
	gone := o.Strategy == StrategyWebhook && o.InProgressStatus == http.StatusGone
	return cmp.Or(whyNoRecord(o), because(gone, "a webhook is never answered with 410, which tells a sender to stop"))
}

func whyNoTimestamp(o *Options) string {
	hook := &o.Webhook
	sender := webhook.Find(string(hook.Sender))
	checked := o.Strategy == StrategyWebhook && !hook.VerifyUpstream && hook.Verify == nil && sender != nil && sender.Timed
	return because(!checked, "no signed timestamp is checked")
}
