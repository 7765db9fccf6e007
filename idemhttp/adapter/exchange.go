package adapter

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/idem/idem"
)

// Request presents to the guard a request of a server that is not built on net/http.
// The strings that its methods return must stay unchanged until the exchange is closed.
type Request interface {
	Context() context.Context
	// Route and RouteNamesMethod are as in [Chain].
	Route() string
	RouteNamesMethod() bool
	Method() string
	Host() string
	// Target returns the path and the query, still percent-encoded.
	Target() (path, query string)
	// Header returns the lines of the header with this canonical name.
	Header(name string) []string
	// OfferHeaders passes every header of the request to one of the methods of to.
	OfferHeaders(to Headers)
	PathValue(name string) string
	// ClientCertificate returns the certificate in DER form, or nil.
	ClientCertificate() []byte
	// Describe returns the request as the user's functions are to see it. It is called only if one of them needs it.
	Describe() *http.Request
	// ReadBody passes the body to the filler, and must not take longer than timeout.
	ReadBody(timeout time.Duration, to Filler) error
	// AbortBody makes a read of the body fail as if it had timed out. Another goroutine calls it, during Fill.
	AbortBody() error
}

// Headers takes in the headers of a request. An adapter uses only one of the two methods.
type Headers interface {
	// Offer takes all lines of a header, whose name is in canonical form.
	Offer(name string, lines []string)
	// OfferLine takes one line, whose name may have any letter case. It does not keep the bytes.
	OfferLine(name, line []byte)
}

// Filler takes in the body of a request.
type Filler interface {
	// Fill reads the body to its end. declared is the Content-Length, or -1. An error is a refusal.
	Fill(body io.Reader, declared int64) (size int64, err error)
}

// Handler runs what comes after the guard, for [Exchange.Execute].
type Handler interface {
	// Run calls the handlers with this context and with [Exchange.Body]. It returns what [Exchange.Record] makes of their response,
	// or what [Exchange.Crashed] makes of their panic. For a body that is still to be written it reports [idem.WorkContinues].
	// If it cannot be called a second time, it sets Final in the report.
	Run(ctx context.Context) idem.Report
	// Discard drops the response of the last Run, because something else is to be sent in its place.
	Discard()
}

// Exchange is one protected request on its way through the guard.
type Exchange interface {
	// Execute reads the request, and runs the handler unless the request is a repeat or is refused. It returns what is left to do.
	// The error goes with the action Refuse.
	Execute(handler Handler) (Action, error)
	// Body returns the guard's copy of the request's body, and its size. The copy can be read until the exchange is closed.
	Body() (io.ReadCloser, int64)
	// Record records a complete response, and returns the report for it. The adapter must remove idemhttp.ReleaseHeader from what it sends.
	Record(response Response) idem.Report
	// Crashed returns the report for a panic of the handler, given the value that recover has returned.
	Crashed(cause any) idem.Report
	// Stream carries out the action Stream. It calls write to produce the response, passes the response on to w, and settles the record.
	// outer is as in [Response]. An error is [ErrCutOff], or else a refusal to answer with.
	Stream(w http.ResponseWriter, outer []Field, write func(http.ResponseWriter) Ending) error
	// Replay writes the stored response. An error is [ErrCutOff], or else a refusal to answer with.
	Replay(w http.ResponseWriter) error
	// Refuse writes the answer to a refusal.
	Refuse(w http.ResponseWriter, refusal error)
	// Close frees what the exchange holds. It must be called once, last.
	Close()
}

// Action is what is left for an adapter to do after [Exchange.Execute].
type Action int

const (
	// Refuse tells the adapter to call [Exchange.Refuse].
	Refuse Action = iota
	// Replay tells the adapter to call [Exchange.Replay].
	Replay
	// Send tells the adapter to send the handler's response, whose record has been settled.
	Send
	// Stream tells the adapter to call [Exchange.Stream], because the handler has reported that its work continues.
	Stream
	// Pass tells the adapter to call the handlers as if there were no guard, with [Exchange.Body] as the request's body.
	Pass
)

// Response is a complete response of the handlers.
type Response struct {
	Status int
	// Outer has the headers that were set before the handlers ran, and Fields has them as they are now.
	Outer, Fields []Field
	Body          []byte
}

// Field is one header, with its name in canonical form and all its values.
type Field struct {
	Name   string
	Values []string
}

// ErrCutOff says that a response was started and cannot be finished, so the adapter must break the connection.
var ErrCutOff = errors.New("the response was cut off")

// SlowClientTime is how long a client may take to read a large response, even while nobody else needs the space that the response takes.
const SlowClientTime = 2 * time.Minute

// BodyTaker is a writer for [Exchange.Replay] whose server sends the body only after the exchange has been closed.
// If a large replay were written to it, the server would hold a copy that no budget counts.
type BodyTaker interface {
	// TakeBody gets a body of size bytes, or of unknown size if that is -1. It must close the body. It returns a way to break the connection.
	TakeBody(body io.ReadCloser, size int64) (disconnect func())
}
