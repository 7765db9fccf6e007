package keygen_test

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/keygen"
)

func TestRandomKeysHaveTheirFormAndDiffer(t *testing.T) {
	for form, next := range map[string]func() string{
		`^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`: keygen.UUID,
		`^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`: keygen.UUIDv7,
		`^[0-9a-f]{12}4[0-9a-f]{19}$`:                                           keygen.Compact,
		`^order-42-20\d{6}T\d{6}Z-[A-Z2-7]{16}$`:                                func() string { return testkit.Must(keygen.Business("order-42")) },
	} {
		seen, pattern := map[string]bool{}, regexp.MustCompile(form)
		for range 1000 {
			key := next()
			if seen[key] || !pattern.MatchString(key) {
				t.Fatalf("%q is a repeat, or not of the form %s", key, form)
			}
			seen[key] = true
		}
	}
}

func TestHashIsPinnedAndKeepsPartsApart(t *testing.T) {
	// printf '\2ab\1c' | sha256sum
	if got := testkit.Must(keygen.Hash("ab", "c")); got != "c150b536a0d7450f5d040d8dac8f6924ce08e5f015c594e343e9e485463ef3bb" || got == testkit.Must(keygen.Hash("a", "bc")) {
		t.Errorf("got %s", got)
	}
}

func TestBadInputMakesNoKey(t *testing.T) {
	fault := func(_ string, err error) error { return err }
	sequence := func(options keygen.SequenceOptions) error {
		_, err := keygen.NewSequence(options)
		return err
	}
	damaged, emptied := filepath.Join(t.TempDir(), "state"), filepath.Join(t.TempDir(), "state")
	testkit.Check(os.WriteFile(emptied, nil, 0o600))
	testkit.Check(os.WriteFile(damaged, []byte("12\x00\x00"), 0o600))
	for want, err := range map[string]error{
		"at least one part": fault(keygen.Hash()),
		"part 2":            fault(keygen.Hash("refund", " ")),
		"the id is empty":   fault(keygen.Business("")),
		"printable ASCII":   fault(keygen.Business("a\r\nb")),
		"201 characters":    fault(keygen.Business(strings.Repeat("a", 201))),
		"or a state file":   sequence(keygen.SequenceOptions{Prefix: "a"}),
		"ends in a digit":   sequence(keygen.SequenceOptions{Prefix: "till1", Start: 1}),
		"one number":        sequence(keygen.SequenceOptions{Prefix: "a", StateFile: damaged}),
		"nothing else":      sequence(keygen.SequenceOptions{Prefix: "a", StateFile: emptied}),
		"no such file":      sequence(keygen.SequenceOptions{Prefix: "a", StateFile: filepath.Join(t.TempDir(), "missing", "state")}),
		"no numbers left":   fault(testkit.Must(keygen.NewSequence(keygen.SequenceOptions{Prefix: "a", Start: math.MaxUint64})).Next()),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestSequencesOnOneFileNeverRepeat(t *testing.T) {
	options := keygen.SequenceOptions{Prefix: "n-", StateFile: filepath.Join(t.TempDir(), "state"), Reserve: 7}
	var seen sync.Map
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 5 { // restarts
				sequence := testkit.Must(keygen.NewSequence(options))
				for range 10 {
					if _, repeated := seen.LoadOrStore(testkit.Must(sequence.Next()), true); repeated {
						t.Error("a key came twice")
					}
				}
			}
		})
	}
	all.Wait()
}

func TestStateFileMayBeWrittenByHandAndBeatsALowerStart(t *testing.T) {
	options := keygen.SequenceOptions{Prefix: "n-", Start: 5, StateFile: filepath.Join(t.TempDir(), "state"), Reserve: 1}
	testkit.Check(os.WriteFile(options.StateFile, []byte("\ufeff\r\n 99"+strings.Repeat("\r\n", 20)), 0o600))
	for _, want := range []string{"n-99", "n-100"} {
		if got := testkit.Must(testkit.Must(keygen.NewSequence(options)).Next()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
