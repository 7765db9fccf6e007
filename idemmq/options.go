package idemmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/idem/idem"
)

const defaultRetention = 7 * 24 * time.Hour

// Options configure a consumer of messages of type M. Only Name is required.
type Options[M any] struct {
	// Name says who consumes, such as "billing". A message is handled once for each name, so the instances of one
	// service use the same name. Changing it makes every message new again. It must not contain a slash.
	Name string
	// ID returns a message's id, which is the same in every copy of the message and differs between messages.
	// A message for which it returns "" is refused. Default: the id or position that the message carries.
	ID func(M) string
	// Source names the place in which ids are unique. Set it if copies of one message arrive from
	// several places, as with a retry topic. Default: the message's stream, queue or topic.
	Source string
	// IDOnly treats a message with a known id as a duplicate, whatever it holds. By default a message with a
	// known id but another payload or envelope is refused as key-reused, and is neither run nor skipped.
	IDOnly bool

	// Policy overrides the engine's. Here the default failure policy is [idem.Rerun], and
	// the default retention is 7 days, or the engine's if that is longer.
	Policy idem.Policy
	// MinBackoff is the pause after a message's first failure. It doubles with each further one. Default: 1 s.
	MinBackoff time.Duration
	// MaxBackoff is the longest pause. Default: 30 s, or MinBackoff if that is longer.
	MaxBackoff time.Duration

	// GiveUp is called with each message that no retry can help, and with the cause: the message has no id, its id was
	// used for another message, or its failure is [Permanent] or was stored under [idem.Hold]. If GiveUp returns nil
	// the message is discarded, so GiveUp should first put it somewhere safe. It may be called twice for one message.
	// Default: such a message stays with the broker, and is logged on every delivery.
	GiveUp func(ctx context.Context, message M, cause error) error
}

func (o *Options[M]) validate() error {
	switch {
	case strings.TrimSpace(o.Name) == "":
		return errors.New(`idemmq: Options.Name is empty: name the consumer, such as "billing", so that it does not skip what another has handled`)
	case strings.Contains(o.Name, "/"):
		return fmt.Errorf("idemmq: Options.Name is %q: write it without a slash", o.Name)
	case o.MinBackoff < time.Millisecond || o.MaxBackoff < o.MinBackoff:
		return fmt.Errorf("idemmq: Options.MinBackoff is %v and MaxBackoff is %v: the first must be at least 1ms, and the second no shorter", o.MinBackoff, o.MaxBackoff)
	}
	if err := o.Policy.Validate(); err != nil {
		return fmt.Errorf("idemmq: Options.Policy: %w", err)
	}
	return nil
}

func (o *Options[M]) setDefaults(engine idem.Policy) {
	o.Policy.OnFailure = cmp.Or(o.Policy.OnFailure, idem.Rerun)
	o.Policy.Retention = cmp.Or(o.Policy.Retention, max(defaultRetention, engine.Retention))
	o.MinBackoff = cmp.Or(o.MinBackoff, min(time.Second, cmp.Or(o.MaxBackoff, time.Second)))
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(30*time.Second, o.MinBackoff))
}
