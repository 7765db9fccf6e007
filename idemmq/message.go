package idemmq

import (
	"cmp"
	"crypto/sha256"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/wire"
)

// Message is what a [Consumer] needs to know of a broker's message. Each field must be the same on every delivery.
type Message struct {
	// Source is the stream, queue or topic. The same id in two sources names two different messages.
	Source string
	// ID is the producer's id, if there is one.
	ID string
	// Position is used if ID is missing. It is the place at which the source stored the message. Include the
	// time at which it was stored, since sequence numbers start again when a source is created anew.
	Position string
	// Handler tells apart the handlers of a framework that share one consumer.
	Handler string

	// Envelope holds what gives the payload its meaning, such as a subject or a type.
	Envelope []string
	// Payload must match, with Envelope, for a message with a known id to count as a duplicate.
	Payload []byte
}

// identify fills in the identity and the fingerprint of the message's record. Both are part of the stored format.
func (c *Consumer[M]) identify(req *idem.Request, delivered M) error {
	message := c.describe(delivered)
	req.Strategy, req.Op, req.Scope, req.Key = "message", c.options.Name, cmp.Or(c.options.Source, message.Source), message.ID
	if message.Handler != "" {
		req.Op += "/" + message.Handler
	}
	if c.options.ID != nil {
		if err := catchPanic(func() error { req.Key = c.options.ID(delivered); return nil }); err != nil {
			req.Key = ""
			return errNoID("Options.ID panicked on the message. Let it return an empty id for what it cannot read.", err)
		}
		if isBlank(req.Key) {
			return errNoID("Options.ID found no id in the message. Have the producer send one.", nil)
		}
	}
	byPosition := isBlank(req.Key)
	if byPosition {
		if isBlank(message.Position) {
			return errNoID("The message has no id. Have the producer set one, or derive it with Options.ID.", nil)
		}
		// A position is unique only within its own source, so Options.Source does not apply to it.
		req.Strategy, req.Scope, req.Key = "position", message.Source, message.Position
	}
	if byPosition || !c.options.IDOnly {
		req.Fingerprint = message.fingerprint()
	}
	return nil
}

func isBlank(id string) bool { return strings.TrimSpace(id) == "" }

func errNoID(detail string, cause error) error {
	return &idem.Error{Code: idem.ErrKeyMissing, Detail: detail, Err: cause}
}

func (m *Message) fingerprint() (sum [sha256.Size]byte) {
	envelope := wire.AppendUint(make([]byte, 0, 128), uint64(len(m.Envelope)))
	for _, part := range m.Envelope {
		envelope = wire.Append(envelope, part)
	}
	hash := sha256.New()
	hash.Write(envelope)
	hash.Write(m.Payload)
	hash.Sum(sum[:0])
	return sum
}
