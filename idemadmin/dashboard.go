package idemadmin

import (
	"embed"
	"net/http"
	"path"
	"strings"
)

//go:embed dashboard
var dashboard embed.FS

// contentPolicy lets the page run only its own files, reach only its own origin, and turn no text into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes are not left to the system's table, since a browser refuses a module of the wrong type.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

type dashboardFile struct {
	contentType string
	content     []byte
}

// dashboardFileFor returns the file that a request asks for, or nil if it asks for none.
func dashboardFileFor(r *http.Request) *dashboardFile {
	const page = "/dashboard/index.html"
	name := r.URL.Path
	if r.Method != http.MethodGet && r.Method != http.MethodHead || name == page { // there its relative URLs would be wrong
		return nil
	} else if name == "/" {
		name = page
	}
	content, err := dashboard.ReadFile(strings.TrimPrefix(name, "/"))
	if err != nil {
		return nil
	}
	return &dashboardFile{contentTypes[path.Ext(name)], content}
}

func (f *dashboardFile) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", f.contentType)
	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("Referrer-Policy", "same-origin")
	_, _ = w.Write(f.content) // the client has gone
}
