package idemhttp

import (
	"io"
	"net/http"

	"github.com/felixge/httpsnoop"
)

// serveWithHeaderHook lets edit see the response's headers just before they are
// sent. The handler keeps every ability of the writer, such as Hijack.
func serveWithHeaderHook(w http.ResponseWriter, r *http.Request, next http.Handler, edit func(http.Header)) {
	sent := false
	hook := func() {
		if !sent {
			sent = true
			edit(w.Header())
		}
	}
	next.ServeHTTP(httpsnoop.Wrap(w, httpsnoop.Hooks{
		WriteHeader: func(write httpsnoop.WriteHeaderFunc) httpsnoop.WriteHeaderFunc {
			return func(status int) {
				if status >= http.StatusOK {
					hook()
				}
				write(status)
			}
		},
		Write: func(write httpsnoop.WriteFunc) httpsnoop.WriteFunc {
			return func(part []byte) (int, error) { hook(); return write(part) }
		},
		ReadFrom: func(read httpsnoop.ReadFromFunc) httpsnoop.ReadFromFunc {
			return func(source io.Reader) (int64, error) { hook(); return read(source) }
		},
		Flush: func(flush httpsnoop.FlushFunc) httpsnoop.FlushFunc {
			return func() { hook(); flush() }
		},
	}), r)
	hook()
}
