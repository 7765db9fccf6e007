package caller

import (
	"bytes"
	"iter"
	"slices"
	"strings"

	"github.com/idem/idem/wire"
)

// Rule holds what a service's own settings say about its callers. The zero value is the default.
//
// A service can list further credentials, but cannot exclude a header. Its list can only exclude cookies:
// if a request has a listed cookie, or a listed source whose name says credential, then the cookies
// that are not listed do not count. Any other request stays bound to all its cookies, since one of
// them may be the only thing that tells its caller from another.
type Rule struct {
	// KeyHeader carries the idempotency key. It is never bound, whatever its name says.
	KeyHeader string
	// Headers are bound whatever their names say. With Cookie among them, the cookies are never narrowed.
	Headers []string
	// Cookies are bound whatever their names say.
	Cookies []string
}

func (r *Rule) listsHeader(name string) bool {
	return slices.ContainsFunc(r.Headers, func(listed string) bool { return sameName(listed, name) })
}

func sameName(a, b string) bool { return len(a) == len(b) && strings.EqualFold(a, b) }

// Binding collects the parts of one request that say who sent it. It copies what it keeps, and
// Start reuses its memory. It is not safe for concurrent use.
type Binding struct {
	rule *Rule
	// text holds the name and the value of each part, one after the other.
	text  []byte
	parts []part
	// narrowed says that only the listed cookies count.
	narrowed bool
}

// part is one line of a header, one cookie, or one value from elsewhere.
type part struct {
	start, valueAt, end int
	role                Role
	unlistedCookie      bool
}

// Start empties the binding for a new request. It must be called before the other methods.
func (b *Binding) Start(rule *Rule) {
	clear(b.text)
	*b = Binding{rule: rule, text: b.text[:0], parts: b.parts[:0]}
}

// AddHeader takes the lines of any header, and keeps them if the header has a role.
func (b *Binding) AddHeader(name string, lines ...string) {
	role := RoleOf(name)
	if role == Cookie {
		for _, line := range lines {
			b.addCookies(line)
		}
		return
	}
	switch listed := b.rule.listsHeader(name); {
	case listed && (role == Unrelated || role == Instruction):
		role = Credential
	case listed && role == Credential:
		b.narrowed = b.narrowed || hasValue(lines...)
	case !listed && (role == Unrelated || sameName(name, b.rule.KeyHeader)):
		return
	}
	for _, line := range lines {
		start := len(b.text)
		for i := range len(name) {
			b.text = append(b.text, lower(name[i]))
		}
		b.endPart(part{start: start, role: role}, line)
	}
}

func hasValue(values ...string) bool {
	return slices.ContainsFunc(values, func(value string) bool { return value != "" })
}

// addCookies adds the cookies of one Cookie line. It does not use net/http's parser, which drops values
// with unusual characters: a caller with such a session cookie would count as anonymous.
func (b *Binding) addCookies(line string) {
	for pair := range strings.SplitSeq(line, ";") {
		for pair = strings.TrimSpace(pair); pair != ""; {
			pair = b.addCookie(pair)
		}
	}
}

// addCookie adds one name=value. A proxy may have joined two Cookie lines with a comma, so the value of
// a cookie that is ignored can hide a session cookie. addCookie then returns the text after the comma, to be added next.
func (b *Binding) addCookie(pair string) (rest string) {
	name, value, _ := strings.Cut(pair, "=")
	name, value = strings.TrimSpace(name), strings.TrimSpace(value)
	listed := slices.Contains(b.rule.Cookies, name)
	if !listed && !CookieIdentifies(name) {
		_, rest, _ = strings.Cut(value, ", ")
		if strings.Contains(rest, "=") {
			return rest
		}
		return ""
	}
	b.narrowed = b.narrowed || listed && hasValue(value)
	b.endPart(part{start: b.appendName("cookie", name), role: Cookie, unlistedCookie: !listed}, value)
	return ""
}

// AddCertificate takes the client's TLS certificate in DER form. Nil adds nothing.
func (b *Binding) AddCertificate(der []byte) {
	if len(der) > 0 {
		start := b.appendName("tls", "client-certificate")
		valueAt := len(b.text)
		b.text = append(b.text, der...)
		b.parts = append(b.parts, part{start: start, valueAt: valueAt, end: len(b.text), role: Credential})
	}
}

// AddListed takes the values of a listed source that is no header and no cookie, such as the kind "query" with the name "token".
func (b *Binding) AddListed(kind, name string, values ...string) {
	b.narrowed = b.narrowed || hasValue(values...) && RoleOf(name) == Credential
	for _, value := range values {
		b.endPart(part{start: b.appendName(kind, name), role: Credential}, value)
	}
}

// appendName begins a part that is not a header, and returns where it starts. The colon keeps its name apart from all header names.
func (b *Binding) appendName(kind, name string) (start int) {
	start = len(b.text)
	b.text = append(append(append(b.text, kind...), ':'), name...)
	return start
}

func (b *Binding) endPart(p part, value string) {
	p.valueAt = len(b.text)
	b.text = append(b.text, value...)
	p.end = len(b.text)
	b.parts = append(b.parts, p)
}

// All yields the name and the value of each part that has one of the roles, in the order of the names.
// The values of one name keep their order, because a server acts on the first or on the last of them.
// The bytes are valid until the next call of Start.
func (b *Binding) All(roles Role) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		b.sort()
		onlyListedCookies := b.narrowed && !b.rule.listsHeader("cookie")
		for _, p := range b.parts {
			if p.role&roles == 0 || p.unlistedCookie && onlyListedCookies {
				continue
			}
			if !yield(b.text[p.start:p.valueAt], b.text[p.valueAt:p.end]) {
				return
			}
		}
	}
}

func (b *Binding) sort() {
	slices.SortFunc(b.parts, func(p, q part) int {
		if order := bytes.Compare(b.text[p.start:p.valueAt], b.text[q.start:q.valueAt]); order != 0 {
			return order
		}
		return p.start - q.start
	})
}

// Append appends the parts that have one of the roles to dst, as idem.Request.Credentials takes
// them: each name and each value preceded by its length. For an anonymous caller it appends nothing.
func (b *Binding) Append(dst []byte, roles Role) []byte {
	for name, value := range b.All(roles) {
		dst = wire.Append(wire.Append(dst, name), value)
	}
	return dst
}

// AppendVariant appends what idem.Request.Variant takes: the headers that change what the request does. Under a
// trusted scope those include the accounts, because the scope proves who the caller is and not for whom it acts.
func (b *Binding) AppendVariant(dst []byte, trustedScope bool) []byte {
	if trustedScope {
		return b.Append(dst, Instruction|Account)
	}
	return b.Append(dst, Instruction)
}
