package idemhttp_test

import (
	"encoding/base64"
	"encoding/binary"
	"net/http"
	"testing"

	"github.com/idem/idem"
	"github.com/idem/idem/idemhttp"
)

func frame(flags byte, content string) string {
	return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(content)))) + content
}

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// The calls that Connect makes are tested with its own client and server, in the module test.
func TestRemoteCallIsJudgedByItsOwnStatus(t *testing.T) {
	const web, text = "application/grpc-web+proto", "application/grpc-web-text"
	message := frame(0, "reply")
	for name, test := range map[string]struct {
		contentType, status, body string
		want                      idem.State
	}{
		"a success":                     {web, "", message + frame(0x80, "grpc-status:0\r\n"), idem.Done},
		"not found":                     {web, "5", "", idem.Done},
		"internal, in the header":       {"Application/GRPC", "13", "", idem.Absent},
		"internal, in the last frame":   {web, "", message + frame(0x80, "Grpc-Message: x\r\nGRPC-STATUS: 13\r\n"), idem.Absent},
		"internal, as text in pieces":   {text, "", inBase64(message) + inBase64(frame(0x80, "grpc-status: 13\r\n")), idem.Absent},
		"a success as text":             {text, "", inBase64(message + frame(0x80, "grpc-status: 0\r\n")), idem.Done},
		"unavailable":                   {web, "14", "", idem.Unknown},
		"no status":                     {web, "", message, idem.Unknown},
		"a last frame that is cut off":  {web, "", (message + frame(0x80, "grpc-status: 0\r\n"))[:20], idem.Unknown},
		"a message that mimics the end": {web, "", frame(0, frame(0x80, "grpc-status: 0\r\n")), idem.Unknown},
		"another type":                  {"application/json", "13", "{}", idem.Done},
	} {
		t.Run(name, func(t *testing.T) {
			s := newService(t, idemhttp.Options{Policy: idem.Policy{OnFailure: idem.Rerun}}, func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", test.contentType)
				if test.status != "" {
					w.Header().Set("Grpc-Status", test.status)
				}
				say(w, test.body)
			})
			if answer := s.post().WantFresh(t, 200); answer.Body != test.body {
				t.Errorf("the caller got %q", answer.Body)
			}
			state := idem.Absent
			for _, record := range s.records() {
				state = record.State
			}
			if state != test.want {
				t.Errorf("the record is %v, want %v", state, test.want)
			}
		})
	}
}
