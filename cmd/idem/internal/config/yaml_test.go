package config_test

import (
	"strings"
	"testing"
)

func TestFaultFromSavingOrPastingNamesItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"namespace: caf\xe9":                        "2: namespace: the value is not UTF-8",
		"routes:\n- match: POST /\xb6\xa9\xb5\xa5":  "3: match: the value is not UTF-8",
		"routes:\n- match: POST /pay\u200b":         `3: match: "POST /pay\u200b" has a character that cannot be seen`,
		"routes:\n\u00a0\u00a0- match: POST /a":     "unknown setting (it has U+00A0",
		"lease:\u00a05s\nwait: 1s":                  "(it has U+00A0",
		"lease：5s\nwait: 1s":                        "(it has U+FF1A",
		"routes:\n\t- match: POST /a":               "3: this is not valid YAML: indent with spaces",
		"admin_token: |hunter2":                     "2: this is not valid YAML: quote a value",
		"admin_token: >hunter2":                     "2: this is not valid YAML: quote a value",
		"admin_token: &hunter2\nsecret: &hunter2 a": "3: this anchor is defined twice",
	} {
		if _, err := load(t, upstream+text+"\n", nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gave %v, want an error with %q", text, err, want)
		}
	}
	if _, err := load(t, "# \xcd\xf8\xb9\xd8\n"+upstream, nil); err != nil {
		t.Errorf("a comment in another encoding gave %v", err)
	}
}
