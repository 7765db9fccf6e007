package check

import (
	"net/url"
	"testing"
)

func TestShortCredentialsAreHiddenWithoutGarblingOtherWords(t *testing.T) {
	s := findSecrets(&url.URL{User: url.UserPassword("bob", "p!")}, nil, headers{"Authorization": {"Bearer a"}, "X-Api-Key": {"sk_test_1"}})
	const text, want = `amount=5a: Bearer%20a, "a", bob:p!x, bobbin, xsk_test_1`, `amount=5a: Bearer%20***, "***", ***:***x, bobbin, x***`
	if got := s.printable(text); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
