package config

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/parser"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 4 << 20
	// maxMerges limits how many mappings are read. It stops an alias that includes itself, or that expands exponentially.
	maxMerges = 100_000
)

// yamlFile reads settings from the syntax tree of a YAML file. The tree knows the line of every value, which errors can then name.
type yamlFile struct {
	path      string
	variables map[string]string
	anchors   map[string]ast.Node
	merges    int
	routes    *field
}

// field is one name of a mapping, with its value.
type field struct {
	name  string
	value ast.Node
	origin
}

func (f *yamlFile) at(node ast.Node) origin {
	return origin{place: fmt.Sprintf("%s:%d", f.path, node.GetToken().Position.Line), inFile: true}
}

var (
	lineEnds   = strings.NewReplacer("\r\n", "\n", "\r", "\n")
	lookalikes = regexp.MustCompile(`[^\P{Z} ]|\p{Cf}|：`)
)

// lookalike returns a hint for an error message if text has an invisible character, or one that only looks like a space
// or a colon. Such characters come from web pages and input methods. If there is none, it returns "".
func lookalike(text string) string {
	if found := lookalikes.FindString(text); found != "" {
		return fmt.Sprintf(" (it has %U, which is not a plain space or colon: type the line again)", []rune(found)[0])
	}
	return ""
}

// parse reads the file and returns the root of its syntax tree, or nil if the file has no settings.
func (f *yamlFile) parse() (ast.Node, error) {
	whole := origin{place: f.path, inFile: true}
	file, err := os.Open(f.path)
	if err != nil {
		return nil, whole.errorf("the config file cannot be opened: %w", errors.Unwrap(err))
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(unicode.UTF8.NewDecoder())), maxFileSize+1))
	switch {
	case err != nil:
		return nil, whole.errorf("the config file cannot be read: %w", err)
	case len(text) > maxFileSize:
		return nil, whole.errorf("the config file is larger than %d MiB", maxFileSize>>20)
	}
	source := lineEnds.Replace(string(text))
	tree, err := parser.ParseBytes([]byte(source), 0)
	if syntax, ok := errors.AsType[yaml.Error](err); ok {
		// The library's own error is not passed on, because it quotes nearby lines, which may hold secrets.
		number, lines := syntax.GetToken().Position.Line, strings.Split(source, "\n")
		whole.place = fmt.Sprintf("%s:%d", f.path, number)
		message := syntax.GetMessage()
		if strings.HasPrefix(message, "invalid header option") { // this message goes on to quote the value
			message = "quote a value that starts with | or >"
		} else if strings.Contains(message, "\t") {
			message = "indent with spaces, and not with tabs"
		}
		return nil, whole.errorf("this is not valid YAML: %s%s", message, lookalike(lines[min(max(number, 1), len(lines))-1]))
	}
	if err != nil {
		return nil, whole.wrap(err)
	}
	documents := slices.DeleteFunc(tree.Docs, func(doc *ast.DocumentNode) bool { return doc.Body == nil || doc.Body.Type() == ast.DirectiveType })
	switch len(documents) {
	case 0:
		return nil, nil
	case 1:
	default:
		return nil, f.at(documents[1].Body).errorf("a second YAML document starts here: put all settings in one")
	}
	f.anchors = map[string]ast.Node{}
	for _, node := range ast.Filter(ast.AnchorType, documents[0].Body) {
		anchor, _ := node.(*ast.AnchorNode)
		name := anchor.Name.GetToken().Value
		if f.anchors[name] != nil {
			return nil, f.at(anchor).errorf("this anchor is defined twice: rename one, or quote a value that starts with &")
		}
		f.anchors[name] = anchor.Value
	}
	return documents[0].Body, nil
}

// resolve returns the value behind an anchor or an alias. An alias without
// an anchor is returned as it is, and the caller then refuses it as a value of the wrong kind.
func (f *yamlFile) resolve(node ast.Node) ast.Node {
	switch node := node.(type) {
	case *ast.AnchorNode:
		return node.Value
	case *ast.AliasNode:
		if target := f.anchors[node.Value.GetToken().Value]; target != nil {
			return target
		}
	}
	return node
}

// fields returns the fields of a mapping. Those that it merges in with "<<" come first, so that its own fields override them.
func (f *yamlFile) fields(node ast.Node) ([]field, error) {
	mapping, ok := f.resolve(node).(*ast.MappingNode)
	f.merges++
	if f.merges > maxMerges {
		return nil, f.at(node).errorf("an alias here includes itself, or too much")
	}
	if !ok {
		return nil, f.at(node).errorf("expected settings, written as name: value")
	}
	var merged, own []field
	for _, pair := range mapping.Values {
		if pair.Key.IsMergeKey() {
			more, err := f.fields(pair.Value)
			if err != nil {
				return nil, err
			}
			merged = append(merged, more...)
			continue
		}
		name, from := strings.ReplaceAll(strings.ToLower(pair.Key.GetToken().Value), "-", "_"), f.at(pair.Key)
		if slices.ContainsFunc(own, func(other field) bool { return other.name == name }) {
			return nil, from.errorf("%s is set twice", name)
		}
		from.place += fmt.Sprintf(": %.40s", strings.Trim(fmt.Sprintf("%q", name), `"`))
		own = append(own, field{name, f.resolve(pair.Value), from})
	}
	return append(merged, own...), nil
}

func (f *yamlFile) texts(from field, list bool) ([]string, error) {
	nodes := []ast.Node{from.value}
	if sequence, ok := from.value.(*ast.SequenceNode); ok && list {
		nodes = sequence.Values
	}
	texts := make([]string, len(nodes))
	for i, node := range nodes {
		var err error
		switch node := f.resolve(node).(type) {
		case *ast.NullNode:
		case *ast.LiteralNode:
			texts[i], err = f.expand(node.Value.Value)
		case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode:
			texts[i], err = f.expand(node.GetToken().Value)
		default:
			err = errors.New(`expected a single value; quote one that has ": " in it or starts with *, [ or {`)
		}
		if err != nil {
			return nil, from.wrap(err)
		}
	}
	return texts, nil
}

var referencePattern = regexp.MustCompile(`\$\$\{|\$\{(\w+)(:-[^}]*)?\}|\$\{`)

// expand replaces ${NAME} and ${NAME:-default} in one value. It runs after
// the file has been parsed, so that the content of a variable cannot add YAML of its own.
func (f *yamlFile) expand(text string) (_ string, err error) {
	if strings.ContainsRune(text, utf8.RuneError) { // the decoder puts this rune in place of bytes that are not UTF-8
		return "", errors.New("the value is not UTF-8: save the file as UTF-8")
	}
	text = referencePattern.ReplaceAllStringFunc(text, func(reference string) string {
		parts := referencePattern.FindStringSubmatch(reference)
		name, fallback := parts[1], parts[2]
		switch {
		case reference == "$${":
			return "${"
		case name == "":
			err = errors.New("a variable is written as ${NAME} or ${NAME:-default}, and a plain ${ as $${")
		case f.variables[name] != "":
			return f.variables[name]
		case fallback == "":
			err = fmt.Errorf("the variable %s is not set, or is empty", name)
		}
		return strings.TrimPrefix(fallback, ":-")
	})
	return text, err
}
