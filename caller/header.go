// Package caller works out which headers and cookies of a request say who sent it, so that a
// record can be bound to them. The HTTP guard and the gRPC interceptor both use it, and an
// adapter for another protocol can fill idem.Request.Credentials with it in the same way.
//
// The package decides by names alone, and binds a header when in doubt. A header that is bound needlessly can
// get a retry refused. A header that is missed can give one caller the response of another.
package caller

import (
	"slices"
	"strings"
)

// Role is what a header says about the caller. Roles can be combined with | to select several.
type Role uint8

const (
	// Account says for whom a request is made, as X-Tenant-Id does. Its value is no secret.
	Account Role = 1 << iota
	// Credential proves who the caller is, as Authorization does. Its value is a secret.
	Credential
	// Cookie holds cookies, which are judged one by one with [CookieIdentifies].
	Cookie
	// Instruction says nothing about the caller, but changes what the request does, as X-Dry-Run does.
	Instruction

	// Unrelated says nothing about the caller, or differs between the attempts of one caller.
	Unrelated Role = 0
)

// meaning is what one word in the name of a header says.
type meaning uint8

const (
	saysNothing meaning = iota
	saysAccount
	saysCredential
	// saysAnyToken is a credential, unless an earlier word has said what else it is: X-Csrf-Token.
	saysAnyToken
	saysInstruction
	saysPerAttempt
)

// vocabulary lists the words that decide a header's role. A word is found anywhere in the name, whatever
// the separators, because X-TenantId, X-Tenant-Id and x_tenant_id are all in use. A word that is written
// between < and > is too short for that: it must stand alone, or be followed by "id".
//
// Records are bound by this list. After a change to it, a retry that has a header of the changed kind
// is refused if its record is older than the change.
var vocabulary = [...]string{
	saysAccount: `tenant account organization organisation <org> workspace <team> company customer merchant <mch>
		<shop> <store> seller vendor partner business marketplace project subscription realm namespace <site> <entity>
		database environment <env> sandbox livemode profile <role> <roles> <group> <groups> <scope> <domain> <branch>
		user <uid> <login> email member owner <actor> <admin> principal identity subject consumer caller <psu>
		clientid clientdn clientsdn clientcn appid applicationid agentid consentid keyid
		behalf impersonat <actas> <actingas> <runas> <sudo> stripecontext
		partitionkey routingkey shardkey lockkey resourcekey orderkey`,
	saysCredential: `auth apikey apitoken accesskey accesstoken appkey secret password passwd passphrase passcode <pass> <pwd>
		credential bearer <jwt> assertion userinfo clientcert certificate <cert> cookie signin signon signaturekey hmackey`,
	saysAnyToken: `token key session <sid> ticket`,
	saysInstruction: `methodoverride httpmethod soapaction amztarget <action> dryrun validateonly testmode
		ifmatch ifnonematch ifunmodifiedsince contentrange uploadoffset copysource overwrite`,
	saysPerAttempt: `signature <sign> <sig> hmac digest checksum nonce <dpop> <otp> <totp>
		timestamp <time> <ts> <date> expir timeout deadline <ip>
		csrf xsrf forgery authenticity requestverification requesttoken captcha turnstile challenge <waf> datadome
		requestid <trace> tracing <span> correlation invocation retry retries attempt
		idempoten <idem> fencing <ssl> <tls> appengine datadog posthog newrelic <sentry>
		datadomeclientid pxauthorization iapjwtassertion verceloidc mssessiontoken websocketkey`,
	// These only hide the shorter words inside them.
	saysNothing: `useragent authority cookieconsent secfetchsite secfetchuser`,
}

type word struct {
	text    string
	meaning meaning
	alone   bool
}

// wordsByStart has the vocabulary by its first two letters, with the longest word first.
var wordsByStart = func() (index [26][26][]word) {
	for says, list := range vocabulary {
		for entry := range strings.FieldsSeq(list) {
			text := strings.Trim(entry, "<>")
			alike := &index[text[0]-'a'][text[1]-'a']
			*alike = append(*alike, word{text, meaning(says), text != entry})
			slices.SortFunc(*alike, func(a, b word) int { return len(b.text) - len(a.text) })
		}
	}
	return index
}()

// RoleOf judges a header, or gRPC metadata, by the words in its name. Letter case does not count.
// The last word that it knows decides: X-Tenant-Token is a credential, X-Auth-Tenant is an account,
// and X-Auth-Timestamp is unrelated.
func RoleOf(header string) Role {
	// These are most of the headers of most requests, so they skip the search.
	switch header {
	case "Accept", "Accept-Encoding", "Accept-Language", "Connection", "Content-Length", "Content-Type", "Host",
		"Idempotency-Key", "Origin", "Referer", "User-Agent", ":authority", "content-type", "idempotency-key", "user-agent":
		return Unrelated
	case "Authorization", "authorization":
		return Credential
	}
	if strings.EqualFold(header, "cookie") || strings.EqualFold(header, "grpcgateway-cookie") {
		return Cookie
	}
	if strings.EqualFold(header, "destination") { // WebDAV's. As a word it would also match the replica that a proxy has chosen.
		return Instruction
	}
	return roleByWords(header)
}

func roleByWords(header string) Role {
	letters, startsWord := make([]byte, 0, 64), make([]bool, 0, 65)
	afterSeparator := true
	for i := range len(header) {
		letter := lower(header[i])
		isLetter := 'a' <= letter && letter <= 'z'
		if isLetter {
			letters, startsWord = append(letters, letter), append(startsWord, afterSeparator)
		}
		afterSeparator = !isLetter
	}
	startsWord = append(startsWord, true) // the end of the name ends its last word

	last := saysNothing
	for at := 0; at+1 < len(letters); {
		says, size := firstWord(letters[at:], startsWord[at:])
		if says != saysNothing && (says != saysAnyToken || last != saysPerAttempt) {
			last = says
		}
		at += size
	}
	switch last {
	case saysAccount:
		return Account
	case saysCredential, saysAnyToken:
		return Credential
	case saysInstruction:
		return Instruction
	}
	return Unrelated
}

// firstWord returns the meaning and the size of the longest known word that letters begin with.
// If there is no such word, the size is one letter.
func firstWord(letters []byte, startsWord []bool) (meaning, int) {
	for _, known := range wordsByStart[letters[0]-'a'][letters[1]-'a'] {
		end := len(known.text)
		if !hasPrefix(letters, known.text) {
			continue
		}
		if !known.alone || startsWord[0] && (startsWord[end] || hasPrefix(letters[end:], "id")) {
			return known.meaning, end
		}
	}
	return saysNothing, 1
}

func hasPrefix(letters []byte, prefix string) bool {
	return len(letters) >= len(prefix) && string(letters[:len(prefix)]) == prefix
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}
