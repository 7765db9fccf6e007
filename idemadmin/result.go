package idemadmin

import (
	"bytes"
	"encoding/json"
	"net/http"

	"github.com/idem/idem/idemhttp"
)

// Result is what the repeats of a record get.
type Result struct {
	Status  int         `json:"status,omitempty"`
	Headers http.Header `json:"headers,omitempty"`
	// Body, like Headers, is shown only when the request asks for it with body=true.
	Body []byte `json:"body,omitempty"`
	// Size is the length of the body in bytes.
	Size int `json:"size,omitempty"`
}

// The first bytes of the stored results of idem.Do and of a handled message, as docs/format.md gives them.
const (
	resultOfCall    = 1
	resultOfMessage = 64
)

func decodeResult(stored []byte, whole bool) *Result {
	var result Result
	if response, isHTTP := idemhttp.DecodeResponse(stored); isHTTP {
		result = Result{Status: response.Status, Headers: response.Header, Body: response.Body}
	} else if len(stored) > 0 {
		result.Body = stored[1:] // the first byte is the kind of result
	}
	result.Size = len(result.Body)
	if !whole {
		result.Headers, result.Body = nil, nil
	}
	return &result
}

// encode gives the result the form in which the record's own adapter would have stored it.
func (r *Result) encode(record *Record) ([]byte, error) {
	switch record.Strategy {
	case "call", "step":
		value := bytes.TrimPrefix(r.Body, []byte("\uFEFF"))
		if !json.Valid(value) || r.Status >= http.StatusMultipleChoices {
			return nil, refuse(http.StatusBadRequest, "The record %s is of a Go call, so the body must be its value in JSON, with no error status.", record.ID)
		}
		return append([]byte{resultOfCall}, value...), nil
	case "message", "position":
		return []byte{resultOfMessage}, nil
	case "grpc":
		return nil, refuse(http.StatusBadRequest, "The record %s is of a gRPC call, whose answer only a recover hook can give. It can be released.", record.ID)
	}
	if record.Strategy == "webhook" && r.Status/100 != 2 || record.Strategy != "key" && r.Status/100 == 4 {
		return nil, refuse(http.StatusBadRequest, "Under the strategy of record %s, status %d says that nothing happened, and would be replayed to every later try. Release it instead.", record.ID, r.Status)
	}
	stored, err := idemhttp.EncodeResponse(idemhttp.Response{Status: r.Status, Header: r.Headers, Body: r.Body})
	if err != nil {
		return nil, refuse(http.StatusBadRequest, "The result cannot be stored: %v.", err)
	}
	return stored, nil
}
