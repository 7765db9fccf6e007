package idemhttp

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"net/textproto"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/idem/idem"
	"github.com/idem/idem/idemgrpc/grpccode"
	"github.com/idem/idem/idemhttp/adapter"
)

// gRPC, gRPC-Web and Connect's streams answer every call with status 200. The call's real status comes at the end:
// in the trailers, or in the last frame of the body. A frame is one byte of flags, four of length, and the content.
const (
	frameHeadSize   = 5
	frameCompressed = 0x01
	frameConnectEnd = 0x02
	frameWebTrailer = 0x80

	// maxLastFrame limits what a compressed last frame may unpack to.
	maxLastFrame  = 1 << 20
	retryInfoType = "google.rpc.RetryInfo"
)

// rpcOutcome judges the response to a remote procedure call by the call's own status. It reports false for any other response.
func (x *exchange) rpcOutcome(trailers []adapter.Field) (outcome idem.Outcome, isRPC bool) {
	contentType := x.field("Content-Type")
	if x.status != http.StatusOK || !hasPrefixFold(contentType, "application/grpc") && !hasPrefixFold(contentType, "application/connect+") {
		return 0, false
	}
	response := x.response()
	for _, trailer := range trailers {
		response.Header[trailer.Name] = trailer.Values
	}
	status, found := grpcStatus(response.Header)
	if !found {
		status, found = statusInBody(&response, hasPrefixFold(contentType, "application/grpc-web-text"))
	}
	if !found { // the client takes a call without a status for a broken one
		return idem.WorkInconclusive, true
	}
	return status.Outcome(), true
}

// grpcStatus reads the status from gRPC's headers and trailers.
func grpcStatus(header http.Header) (status grpccode.Status, found bool) {
	code, err := strconv.ParseUint(header.Get("Grpc-Status"), 10, 32)
	// Errors are ignored here. A message or details that cannot be decoded just give no advice to retry.
	message, _ := url.PathUnescape(header.Get("Grpc-Message"))
	details, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(header.Get("Grpc-Status-Details-Bin"), "="))
	return grpccode.Status{Code: uint32(code), Message: message, RetryAdvised: bytes.Contains(details, []byte(retryInfoType))}, err == nil
}

// statusInBody reads the status from the last frame of a gRPC-Web or Connect response.
func statusInBody(response *Response, inBase64 bool) (status grpccode.Status, found bool) {
	body := response.Body
	if inBase64 {
		body = decodeBase64Pieces(body)
	}
	flags, content := lastFrame(body)
	var frame io.Reader = bytes.NewReader(content)
	if flags&frameCompressed != 0 {
		plain, err := decompress(frame, codings(slices.Concat(response.Header["Grpc-Encoding"], response.Header["Connect-Content-Encoding"])))
		if err != nil {
			return status, false
		}
		defer plain.Close()
		frame = io.LimitReader(plain, maxLastFrame)
	}
	switch {
	case flags&frameWebTrailer != 0:
		// The error is ignored, because these trailers lack the blank line that ReadMIMEHeader expects at the end.
		trailers, _ := textproto.NewReader(bufio.NewReader(frame)).ReadMIMEHeader()
		return grpcStatus(http.Header(trailers))
	case flags&frameConnectEnd != 0:
		return connectStatus(frame)
	}
	return status, false
}

// lastFrame returns the last frame of a body. It returns no flags if the body does not end with a whole frame.
func lastFrame(body []byte) (flags byte, content []byte) {
	for len(body) >= frameHeadSize {
		end := frameHeadSize + int64(binary.BigEndian.Uint32(body[1:]))
		if end >= int64(len(body)) {
			if end > int64(len(body)) {
				break
			}
			return body[0], body[frameHeadSize:]
		}
		body = body[end:]
	}
	return 0, nil
}

// decodeBase64Pieces decodes the text form of gRPC-Web, in which every flush may end with padding. It returns nil for any other text.
func decodeBase64Pieces(text []byte) (plain []byte) {
	for piece := range bytes.SplitSeq(text, []byte("=")) {
		var err error
		plain, err = base64.RawStdEncoding.AppendDecode(plain, piece)
		if err != nil {
			return nil
		}
	}
	return plain
}

// connectStatus reads the message that ends a Connect stream.
func connectStatus(message io.Reader) (status grpccode.Status, found bool) {
	var end struct {
		Error *struct {
			Code, Message string
			Details       []struct{ Type string }
		}
	}
	if err := json.NewDecoder(message).Decode(&end); err != nil || end.Error == nil {
		return status, err == nil
	}
	advised := slices.Contains(end.Error.Details, struct{ Type string }{retryInfoType})
	return grpccode.Status{Code: grpccode.Parse(end.Error.Code), Message: end.Error.Message, RetryAdvised: advised}, true
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}
