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
	"github.com/idem/idem/idemhttp/adapter"
)

func (v *view) ReadBody(timeout time.Duration, spool adapter.Filler) error {
	request := v.c.Request()
	header := &request.Header
	isForm := len(header.MultipartFormBoundary()) > 0 && len(header.ContentEncoding()) == 0
	if request.IsBodyStream() {
		// The stream may be empty because outer middleware has parsed a form from it. That form is rebuilt below.
		if size, err := v.readStream(timeout, spool); size > 0 || !isForm {
			v.streamed = err == nil
			return err
		}
	} else if !isForm || v.c.App().Server().DisablePreParseMultipartForm {
		return v.fill(spool, request.Body())
	}
	form, err := request.MultipartForm()
	if err != nil && !request.IsBodyStream() { // so the server has not parsed it
		return v.fill(spool, request.Body())
	}
	var body []byte
	if err == nil {
		body, err = formBody(form, string(header.MultipartFormBoundary()))
	}
	if err != nil {
		return &idem.Error{Code: idem.ErrBodyIncomplete, Err: err, Detail: "The request's form could not be read, and the request was not run."}
	}
	return v.fill(spool, body)
}

func (v *view) fill(spool adapter.Filler, body []byte) error {
	v.body.Reset(body)
	_, err := spool.Fill(&v.body, int64(len(body)))
	return err
}

// formBody rebuilds a multipart body whose bytes were dropped when it was parsed. Fiber can rebuild one too, but not in a fixed order.
func formBody(form *multipart.Form, boundary string) (_ []byte, err error) {
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	if err := parts.SetBoundary(boundary); err != nil {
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

func (v *view) readStream(timeout time.Duration, spool adapter.Filler) (int64, error) {
	request, conn := v.c.Request(), v.c.RequestCtx().Conn()
	if conn != nil && v.c.App().Server().ReadTimeout <= 0 {
		// These fail on a connection that is closed, which the read reports.
		_ = conn.SetReadDeadline(time.Now().Add(timeout))
		defer conn.SetReadDeadline(time.Time{}) //nolint:errcheck // as above
	}
	declared := int64(max(request.Header.ContentLength(), -1))
	size, err := spool.Fill(&wholeStream{request.BodyStream(), declared}, declared)
	if err != nil {
		v.c.RequestCtx().SetConnectionClose() // the rest of the body is still to come
	}
	return size, err
}

func (v *view) AbortBody() error {
	conn := v.c.RequestCtx().Conn()
	if conn == nil || !v.c.Request().IsBodyStream() {
		return errors.ErrUnsupported
	}
	return conn.SetReadDeadline(time.Now())
}

// wholeStream returns io.ErrUnexpectedEOF if a stream ends before its declared length.
type wholeStream struct {
	io.Reader
	left int64
}

func (s *wholeStream) Read(p []byte) (int, error) {
	n, err := s.Reader.Read(p)
	s.left -= int64(n)
	if err == io.EOF && s.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
