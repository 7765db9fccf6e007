package config

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/goccy/go-yaml/ast"

	"github.com/idem/idem/idemhttp"
)

// load applies the top level of the file, and keeps its routes for later.
func (f *yamlFile) load(c *Config, path string, variables map[string]string) error {
	f.path, f.variables = path, variables
	root, err := f.parse()
	if root == nil {
		return err
	}
	fields, err := f.fields(root)
	for i := 0; err == nil && i < len(fields); i++ {
		if fields[i].name == "routes" {
			f.routes = &fields[i]
		} else {
			err = f.apply(c, &c.Defaults, fields[i])
		}
	}
	return err
}

// apply sets one field of the file on a route. For a field at the top level, that route is c.Defaults.
func (f *yamlFile) apply(c *Config, route *Route, from field) error {
	if from.name == "outcome" {
		if route == &c.Defaults {
			c.origins[from.name] = from.origin
		}
		return f.applyOutcome(route, from)
	}
	known := []string{"routes", "match", "outcome"}
	for _, s := range settings {
		known = append(known, s.Name)
		switch {
		case s.Name != from.name && strings.ReplaceAll(s.Flag(), "-", "_") == from.name:
			return from.errorf("in the file this setting is called %s", s.Name)
		case s.Name != from.name:
		case s.route == nil && route != &c.Defaults:
			return from.errorf("this setting is for the whole gateway: move it to the top level")
		default:
			texts, err := f.texts(from, s.IsList())
			if err != nil {
				return err
			}
			return c.apply(s, route, texts, from.origin)
		}
	}
	if slices.Contains(known, from.name) {
		return from.errorf("this is in the wrong place: routes is a top-level list, and each of its items has a match")
	}
	return from.errorf("unknown setting%s", cmp.Or(lookalike(from.name), suggest(from.name, known)))
}

func (f *yamlFile) applyOutcome(route *Route, outcome field) error {
	fields, err := f.fields(outcome.value)
	if err != nil {
		return err
	}
	parts := map[string][]string{"from": {""}}
	for _, part := range fields {
		if known := []string{"from", "release", "unknown"}; !slices.Contains(known, part.name) {
			return part.errorf("an outcome has only from, release and unknown%s", suggest(part.name, known))
		}
		parts[part.name], err = f.texts(part, part.name != "from")
		if err != nil {
			return err
		}
	}
	if codes := slices.Concat(parts["release"], parts["unknown"]); len(codes) == 0 || slices.Contains(codes, "") {
		return outcome.errorf("list the codes under release or unknown")
	}
	route.Guard.Outcome, err = idemhttp.OutcomeByCode(parts["from"][0], parts["release"], parts["unknown"])
	return outcome.wrap(err)
}

func (f *yamlFile) loadRoutes(c *Config) error {
	if f.routes == nil || f.routes.value.Type() == ast.NullType {
		return nil
	}
	list, ok := f.routes.value.(*ast.SequenceNode)
	if !ok {
		return f.routes.errorf(`expected a list, whose items start with "- match:"`)
	}
	mux := http.NewServeMux()
	for _, node := range list.Values {
		route, match, err := f.loadRoute(c, node)
		if err != nil {
			return err
		}
		if err := register(mux, route.Match); err != nil {
			return match.wrap(conflict(route.Match, c.Routes))
		}
		c.Routes = append(c.Routes, route)
	}
	return nil
}

func (f *yamlFile) loadRoute(c *Config, node ast.Node) (route Route, match origin, err error) {
	fields, err := f.fields(node)
	if err != nil {
		return route, match, err
	}
	route = c.Defaults
	given := map[string]origin{}
	for _, from := range fields {
		given[from.name] = from.origin
		if from.name == "match" {
			route.Match, err = f.pattern(from)
		} else {
			err = f.apply(c, &route, from)
		}
		if err != nil {
			return route, match, err
		}
	}
	if route.Match == "" {
		return route, match, f.at(node).errorf("this route has no match, such as match: POST /payments")
	}
	return route, given["match"], c.completeRoute(&route, given)
}

// foreignSyntax finds patterns that ServeMux accepts but would silently never match. ServeMux takes the wildcards of
// other routers, such as /:id, /<id> and *, for plain text. It takes the start of "POST/a" or "POST api/a" for a host.
var foreignSyntax = regexp.MustCompile(`/[:<]|[*?]|^\S+ \S*\s|(^| )[^ ./]+/`)

var methods = strings.Fields("GET HEAD POST PUT PATCH DELETE OPTIONS TRACE CONNECT QUERY COPY MOVE MKCOL LOCK UNLOCK PROPFIND PROPPATCH")

func (f *yamlFile) pattern(from field) (string, error) {
	texts, err := f.texts(from, false)
	if err != nil {
		return "", err
	}
	words := strings.Fields(texts[0])
	if len(words) > 1 {
		words[0] = strings.ToUpper(words[0])
		if !slices.Contains(methods, words[0]) {
			return "", from.errorf("%q is not an HTTP method%s", words[0], suggest(words[0], methods))
		}
	}
	pattern := strings.Join(words, " ")
	if strings.ContainsFunc(pattern, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return "", from.errorf("%q has a character that cannot be seen: remove it, or percent-encode it", pattern)
	}
	if foreignSyntax.MatchString(pattern) || register(http.NewServeMux(), pattern) != nil {
		return "", from.errorf("%q is not a pattern: write one like POST /orders, POST /orders/{id}/pay, or /api/ for all paths below", pattern)
	}
	return pattern, nil
}

// register adds a pattern to mux. ServeMux panics over a bad or conflicting pattern, and register returns that as an error.
func register(mux *http.ServeMux, pattern string) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	mux.Handle(pattern, http.NotFoundHandler())
	return nil
}

// conflict returns an error that names the earlier route with which a pattern conflicts.
func conflict(pattern string, earlier []Route) error {
	rival := ""
	for _, route := range earlier {
		mux := http.NewServeMux()
		_ = register(mux, route.Match) // it was accepted before
		if err := register(mux, pattern); err != nil {
			rival = route.Match
		}
	}
	return fmt.Errorf("%q and %q both match some requests, and neither is more specific: change one", pattern, rival)
}
