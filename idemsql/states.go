package idemsql

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// States declare a [Machine].
type States struct {
	// Initial is the state in which you insert a row.
	Initial     string
	Transitions []Transition
}

// Transition is a move that is allowed.
type Transition struct{ From, To string }

const maxStateSize = 255

func (s States) check() error {
	if s.Initial == "" || len(s.Transitions) == 0 {
		return errors.New("a state machine needs an initial state and transitions")
	}
	for i, t := range s.Transitions {
		switch {
		case t.To == "" || len(t.To) > maxStateSize:
			return fmt.Errorf("the name of a state must have 1 to %d bytes", maxStateSize)
		case t.From == t.To:
			return fmt.Errorf("the transition from %q to itself could not be told from its repeat", t.From)
		case slices.Contains(s.Transitions[:i], t):
			return fmt.Errorf("the transition from %q to %q is there twice", t.From, t.To)
		case !s.leads(s.Initial, t.From, ""):
			return fmt.Errorf("no transitions lead from %q to %q: is it misspelt?", s.Initial, t.From)
		}
	}
	return nil
}

func (s States) sources(to string) (from []string) {
	for _, t := range s.Transitions {
		if t.To == to {
			from = append(from, t.From)
		}
	}
	return from
}

// leads reports whether a row can get from one state to another without entering the state avoiding.
func (s States) leads(from, to, avoiding string) bool {
	reached := []string{from}
	for i := 0; i < len(reached); i++ {
		for _, t := range s.Transitions {
			if t.From == reached[i] && t.To != avoiding && !slices.Contains(reached, t.To) {
				reached = append(reached, t.To)
			}
		}
	}
	return slices.Contains(reached, to)
}

// passesThrough reports whether every path from the initial state to the current one enters the earlier one.
func (s States) passesThrough(earlier, current string) bool {
	return s.leads(s.Initial, current, "") && !s.leads(s.Initial, current, earlier)
}

var (
	plainName   = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)
	mermaidWord = regexp.MustCompile(`(?i)^(state|statediagram|note|class|classdef|style|direction|default|scale|hide|click|href|end|as|acctitle|accdescr|s\d+)$`)
	notText     = regexp.MustCompile(`[^\pL\pN _.-]`)
)

// Mermaid returns the states as a Mermaid diagram.
func (s States) Mermaid() string {
	names := []string{s.Initial}
	for _, t := range s.Transitions {
		if !slices.Contains(names, t.To) {
			names = append(names, t.To)
		}
	}
	var text strings.Builder
	text.WriteString("stateDiagram-v2\n")
	ids := map[string]string{}
	for i, name := range names {
		ids[name] = name
		if !plainName.MatchString(name) || mermaidWord.MatchString(name) {
			ids[name] = fmt.Sprint("s", i)
			label := notText.ReplaceAllStringFunc(name, func(c string) string { return fmt.Sprintf("#%d;", []rune(c)[0]) })
			fmt.Fprintf(&text, "    state \"%s\" as %s\n", label, ids[name])
		}
	}
	fmt.Fprintf(&text, "    [*] --> %s\n", ids[s.Initial])
	for _, t := range s.Transitions {
		fmt.Fprintf(&text, "    %s --> %s\n", ids[t.From], ids[t.To])
	}
	for _, name := range names {
		if !slices.ContainsFunc(s.Transitions, func(t Transition) bool { return t.From == name }) {
			fmt.Fprintf(&text, "    %s --> [*]\n", ids[name])
		}
	}
	return text.String()
}

// Mermaid returns the machine's states as a Mermaid diagram.
func (m *Machine[Tx]) Mermaid() string { return m.states.Mermaid() }
