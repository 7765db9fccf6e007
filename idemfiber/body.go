package idemfiber

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"mime/multipart"
	"slices"
	"time"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/fingerprint"
	"github.com/idem/idem/internal/httpcore"
	"github.com/idem/idem/internal/httpguard"
)

func (v *view) ReadBody(timeout time.Duration, spool httpcore.Filler) error {
	request := v.c.Request()
	if request.IsBodyStream() {
		return v.readStream(timeout, spool)
	}
	body, err := v.wholeBody()
	if err != nil {
		return &idem.Error{Code: idem.ErrBodyIncomplete, Err: err, Detail: "The request's form could not be read, and the request was not run."}
	}
	v.body.Reset(body)
	_, err = spool.Fill(&v.body, int64(len(body)))
	return err
}

// wholeBody puts a multipart form together again, where the server has parsed it and dropped its bytes. Fiber's own way has no fixed order.
func (v *view) wholeBody() ([]byte, error) {
	request := v.c.Request()
	header := &request.Header
	if len(header.MultipartFormBoundary()) == 0 || len(header.ContentEncoding()) > 0 || v.c.App().Server().DisablePreParseMultipartForm {
		return request.Body(), nil
	}
	form, err := request.MultipartForm()
	if err != nil { // so it was not parsed
		return request.Body(), nil //nolint:nilerr // it is compared as bytes
	}
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	if err := parts.SetBoundary(string(header.MultipartFormBoundary())); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(form.Value)) {
		for _, value := range form.Value[name] {
			err = errors.Join(err, parts.WriteField(name, value))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(form.File)) {
		for _, file := range form.File[name] {
			err = errors.Join(err, writeFile(parts, file))
		}
	}
	err = errors.Join(err, parts.Close())
	return body.Bytes(), err
}

func writeFile(parts *multipart.Writer, file *multipart.FileHeader) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	part, err := parts.CreatePart(file.Header)
	if err == nil {
		_, err = io.Copy(part, content)
	}
	return err
}

func (v *view) readStream(timeout time.Duration, spool httpcore.Filler) error {
	request, conn := v.c.Request(), v.c.RequestCtx().Conn()
	if conn != nil && v.c.App().Server().ReadTimeout <= 0 {
		// These fail on a connection that is closed, which the read reports.
		_ = conn.SetReadDeadline(time.Now().Add(timeout))
		defer conn.SetReadDeadline(time.Time{}) //nolint:errcheck // as above
	}
	declared := int64(max(request.Header.ContentLength(), -1))
	_, err := spool.Fill(&wholeStream{request.BodyStream(), declared}, declared)
	if v.streamed = err == nil; err != nil {
		v.c.RequestCtx().SetConnectionClose() // the rest of the body is still to come
	}
	return err
}

// wholeStream does not let a stream end cleanly before its declared length.
type wholeStream struct {
	io.Reader
	left int64
}

func (s *wholeStream) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	if s.left -= int64(n); err == io.EOF && s.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// lendBody gives the handler the guard's copy of a body that came as a stream.
func (v *view) lendBody(body fingerprint.Body) (takeBack func()) {
	if !v.streamed {
		return func() {}
	}
	lent := new(httpguard.LentBody).Lend(body)
	v.c.Request().SetBodyStream(lent, int(body.Len()))
	return func() { _ = lent.Close() } // it cannot fail
}
