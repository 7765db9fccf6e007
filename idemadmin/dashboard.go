package idemadmin

import (
	"embed"
	"net/http"
	"path"
	"strings"
)

//go:embed dashboard
var dashboard embed.FS

// contentPolicy is the page's Content-Security-Policy. The page may run only its own files,
// may call only its own origin, and may not turn any text into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// contentTypes gives the media type of each kind of file. The operating system's table is not used,
// because it can be wrong, and a browser refuses a JavaScript module that has the wrong type.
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
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		return nil
	case name == page: // the page's relative URLs are right only when it is served at /
		return nil
	case name == "/":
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
	_, _ = w.Write(f.content) // an error means that the client has gone
}
