// Package xmlpath takes values from XML documents. It expands no entities but the predefined ones.
package xmlpath

import (
	"bufio"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxSize bounds the memory of the decoder, which holds each text whole.
	MaxSize   = 4 << 20
	maxDepth  = 1000
	maxValues = 64
)

// Walk calls visit at the end of each element, with the local names from the root
// down to it. Only an element with no others inside has text. The arguments are reused.
func Walk(document io.Reader, visit func(path []string, attributes []xml.Attr, text []byte) error) error {
	limited := &io.LimitedReader{R: document, N: MaxSize + 1}
	// Most documents are small, and the buffers of a transform would cost more than reading one.
	buffered := bufio.NewReaderSize(limited, 1<<10)
	var decoded io.Reader = buffered
	if start, _ := buffered.Peek(1); len(start) == 1 && start[0] >= 0xFE {
		decoded = transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
	}
	decoder := xml.NewDecoder(decoded)
	declared, roots := false, 0
	decoder.CharsetReader = func(label string, input io.Reader) (io.Reader, error) {
		// The decoder would obey every declaration, and pass the rest through one more reader for each.
		if declared || roots > 0 {
			return nil, errors.New("only the start of a document can name its encoding")
		}
		declared = true
		if strings.HasPrefix(strings.ToLower(label), "utf-16") { // the declaration could be read, so the text has been converted already
			return input, nil
		}
		encoding, err := htmlindex.Get(label)
		if err != nil {
			return nil, err
		}
		return encoding.NewDecoder().Reader(input), nil
	}
	var path []string
	var attributes [][]xml.Attr
	var text []byte
	leaf := false
	for {
		token, err := decoder.Token()
		switch {
		case limited.N == 0:
			return fmt.Errorf("the XML has more than %d bytes", MaxSize)
		case errors.Is(err, io.EOF) && roots == 1:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("the XML does not have one root element")
		case err != nil:
			return err
		}
		switch token := token.(type) {
		case xml.StartElement:
			if len(path) == 0 {
				roots++
			} else if len(path) == maxDepth {
				return fmt.Errorf("the XML is nested more than %d deep", maxDepth)
			}
			path, attributes, text, leaf = append(path, token.Name.Local), append(attributes, token.Attr), text[:0], true
		case xml.CharData:
			if leaf {
				text = append(text, token...)
			}
		case xml.EndElement:
			last := len(path) - 1
			if err := visit(path, attributes[last], text); err != nil {
				return err
			}
			path, attributes, text, leaf = path[:last], attributes[:last], text[:0], false
		}
	}
}

// Path is like "order.id" or "order.@id". It starts at the root element or just below it.
type Path struct {
	elements  []string
	attribute string
}

// Parse compiles a path, and reports whether text is a valid one.
func Parse(text string) (p Path, ok bool) {
	p.elements = strings.Split(text, ".")
	last := len(p.elements) - 1
	if name, found := strings.CutPrefix(p.elements[last], "@"); found && name != "" {
		p.elements, p.attribute = p.elements[:last], name
	}
	return p, !slices.ContainsFunc(p.elements, func(name string) bool { return name == "" || strings.ContainsAny(name, "@:/ ") })
}

// Values returns the values at the path, trimmed, or none if the document does not parse.
func (p Path) Values(document io.Reader) (values []string) {
	keep := func(value string) {
		value = strings.TrimSpace(value)
		if len(values) < maxValues && !slices.Contains(values, value) {
			values = append(values, value)
		}
	}
	err := Walk(document, func(path []string, attributes []xml.Attr, text []byte) error {
		switch {
		case !slices.Equal(path, p.elements) && !slices.Equal(path[1:], p.elements):
		case p.attribute == "":
			keep(string(text))
		default:
			for _, attribute := range attributes {
				if attribute.Name.Local == p.attribute && attribute.Name.Space != "xmlns" {
					keep(attribute.Value)
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil
	}
	return values
}
