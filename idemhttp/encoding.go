package idemhttp

import (
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const contentEncoding = "Content-Encoding"

// codings lists the content codings of a message, in the order in which they were applied.
func codings(lines []string) (names []string) {
	for _, line := range lines {
		for name := range strings.SplitSeq(line, ",") {
			name = codingName(name)
			if name != "" && name != "identity" {
				names = append(names, name)
			}
		}
	}
	return names
}

func codingName(text string) string {
	return strings.TrimPrefix(strings.ToLower(strings.TrimSpace(text)), "x-")
}

// accepts reports whether a client asked for a coding. A client that sends no
// Accept-Encoding, such as plain curl, is taken to accept no compression.
func accepts(acceptEncoding []string, coding string) (accepted bool) {
	for _, line := range acceptEncoding {
		for item := range strings.SplitSeq(line, ",") {
			name, parameter, _ := strings.Cut(item, ";")
			_, weight, _ := strings.Cut(parameter, "=")
			quality, err := strconv.ParseFloat(strings.TrimSpace(weight), 64)
			switch wanted := err != nil || quality > 0; codingName(name) {
			case coding:
				return wanted
			case "*":
				accepted = wanted
			}
		}
	}
	return accepted
}

// decompress returns a reader of the plain body. It streams, so a small body that unpacks to a huge one costs no memory.
func decompress(body io.Reader, applied []string) (_ io.ReadCloser, err error) {
	plain := &decompressor{Reader: body}
	for _, coding := range slices.Backward(applied) {
		switch coding {
		case "gzip":
			plain.Reader, err = gzip.NewReader(plain.Reader)
		case "deflate":
			plain.Reader, err = zlib.NewReader(plain.Reader)
		case "br":
			plain.Reader = brotli.NewReader(plain.Reader)
		case "zstd":
			var decoder *zstd.Decoder
			decoder, err = zstd.NewReader(plain.Reader, zstd.WithDecoderConcurrency(1))
			if err == nil {
				plain.Reader, plain.decoders = decoder, append(plain.decoders, decoder)
			}
		default:
			err = fmt.Errorf("unknown content coding %q", coding)
		}
		if err != nil {
			_ = plain.Close() // cannot fail
			return nil, err
		}
	}
	return plain, nil
}

type decompressor struct {
	io.Reader
	decoders []*zstd.Decoder
}

func (d *decompressor) Close() error {
	for _, decoder := range d.decoders {
		decoder.Close()
	}
	return nil
}
