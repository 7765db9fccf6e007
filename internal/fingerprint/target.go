package fingerprint

import (
	"path"
	"strconv"
	"strings"
)

// normalHost returns the host in lower case and without its port, because instances of one service on one machine differ only in the port.
func normalHost(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon >= 0 && !strings.HasSuffix(host, "]") {
		host = host[:colon]
	}
	return strings.ToLower(host)
}

// CleanPath returns one spelling for all the paths that a server may take for the same.
func CleanPath(escaped string) string { return path.Clean(normalPath(escaped)) }

// normalPath applies the escaping rules of RFC 3986, section 6.2.2. Slashes and
// dot segments stay, since servers disagree about them.
func normalPath(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	var normal strings.Builder
	for i := 0; i < len(path); i++ {
		if path[i] != '%' {
			normal.WriteByte(path[i])
			continue
		}
		digits := path[i+1 : min(i+3, len(path))]
		c, err := strconv.ParseUint(digits, 16, 8)
		if err != nil || len(digits) < 2 {
			return path
		}
		if unreserved(byte(c)) {
			normal.WriteByte(byte(c))
		} else {
			normal.WriteString("%" + strings.ToUpper(digits))
		}
		i += 2
	}
	return normal.String()
}

func unreserved(c byte) bool {
	return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '-' || c == '.' || c == '_' || c == '~'
}
