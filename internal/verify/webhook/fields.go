package webhook

import (
	"bytes"
	"crypto/md5"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/idem/idem/internal/fingerprint/xmlpath"
)

// These senders sign the body's fields, sorted and joined as name=value&name=value.

const (
	weChatID = "transaction_id"
	alipayID = "notify_id"

	// Real notices have about 30 fields in 2 KB.
	maxFields     = 1000
	maxFieldsSize = 2 << 20
)

type field struct{ name, value string }

type fieldReader func(body []byte) ([]field, error)

// readFields returns the body's fields, which it parses only once. It ignores the Content-Type, since Alipay's is not always valid.
func (d *Delivery) readFields(read fieldReader) ([]field, error) {
	if d.fields == nil && d.fieldsFault == nil {
		d.fields, d.fieldsFault = d.sortedFields(read)
	}
	return d.fields, d.fieldsFault
}

func (d *Delivery) sortedFields(read fieldReader) ([]field, error) {
	if d.Body.Len() > maxFieldsSize {
		return nil, Rejection(fmt.Sprintf("its body has more than %d bytes", maxFieldsSize))
	}
	body, err := d.Whole.WithPrefix("")
	if err != nil {
		return nil, err
	}
	fields, err := read(body)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	for i := 1; i < len(fields); i++ {
		if fields[i].name == fields[i-1].name { // the application may read the one that is not signed
			return nil, Rejection("one of its fields is there twice")
		}
	}
	return fields, nil
}

func xmlFields(body []byte) (fields []field, _ error) {
	const notFlat = Rejection("its body is not XML with one level of fields")
	err := xmlpath.Walk(bytes.NewReader(body), func(path []string, _ []xml.Attr, text []byte) error {
		if len(path) > 2 || len(fields) > maxFields {
			return notFlat
		} else if len(path) == 2 {
			fields = append(fields, field{path[1], string(text)})
		}
		return nil
	})
	if err != nil {
		return nil, notFlat
	}
	return fields, nil
}

// formFields parses a form. It leaves the values in the sender's character set, because those are the bytes that were signed.
func formFields(body []byte) (fields []field, _ error) {
	text := strings.TrimSpace(string(body))
	if strings.Count(text, "&") > maxFields {
		return nil, Rejection(fmt.Sprintf("its form has more than %d fields", maxFields))
	}
	form, err := url.ParseQuery(text)
	if err != nil {
		return nil, Rejection("its body is not a valid form")
	}
	for name, values := range form {
		for _, value := range values {
			fields = append(fields, field{name, value})
		}
	}
	return fields, nil
}

func valueOf(fields []field, name string) string {
	if i := slices.IndexFunc(fields, func(f field) bool { return f.name == name }); i >= 0 {
		return fields[i].value
	}
	return ""
}

func fieldValues(read fieldReader, name string) func(*Delivery) []string {
	return func(d *Delivery) []string {
		fields, _ := d.readFields(read) // then there are none
		return []string{valueOf(fields, name)}
	}
}

// Field returns the value of one of the fields.
func (s *Sender) Field(d *Delivery, name string) []string {
	return fieldValues(s.fields, name)(d)
}

// signedText returns the text that the sender signs, from the fields to keep. Nothing is escaped in that text, so an attacker could
// split a captured notice into other fields under the same signature. signedText refuses a notice that could get another id that way.
func (d *Delivery) signedText(usualID string, keep func(field) bool) ([]byte, error) {
	fields, size := d.fields, 0
	for _, f := range fields {
		size += len(f.name) + len(f.value) + len("&=")
	}
	text := make([]byte, 0, size+64)
	for _, f := range fields {
		if keep(f) {
			text = append(append(append(append(text, '&'), f.name...), '='), f.value...)
		}
	}
	for _, name := range append([]string{usualID}, d.IDFields...) {
		if bytes.Count(text, []byte("&"+name+"=")) > 1 || strings.Contains(valueOf(fields, name), "&") {
			return nil, Rejection("its " + name + " could be read in two ways")
		}
	}
	return text[min(1, len(text)):], nil
}

// verifyWeChatV2 checks an MD5 or an HMAC-SHA256 signature. It tells the two apart by length, since a notice does not always name the method.
func verifyWeChatV2(v *Verifier, d *Delivery) error {
	fields, err := d.readFields(xmlFields)
	if err != nil {
		return err
	}
	given, err := hex.DecodeString(valueOf(fields, "sign"))
	if err != nil || len(given) != md5.Size && len(given) != sha256.Size {
		return malformed("sign field")
	}
	text, err := d.signedText(weChatID, func(f field) bool { return f.name != "sign" && f.value != "" })
	if err != nil {
		return err
	}
	for _, secret := range v.secrets {
		var sum digest
		if message := append(append(text, "&key="...), secret.bytes...); len(given) == md5.Size {
			*(*[md5.Size]byte)(sum[:]) = md5.Sum(message)
		} else {
			state := secret.Start()
			state.Write(message)
			sum = state.Finish()
		}
		if subtle.ConstantTimeCompare(sum[:len(given)], given) == 1 {
			return nil
		}
	}
	return mismatch
}

// verifyAlipay accepts a signature over any of the texts that Alipay's libraries accept. They differ in whether empty fields and sign_type are included.
func verifyAlipay(v *Verifier, d *Delivery) error {
	fields, err := d.readFields(formFields)
	if err != nil {
		return err
	}
	signature, err := base64.StdEncoding.DecodeString(valueOf(fields, "sign"))
	if err != nil || len(signature) == 0 {
		return malformed("sign field")
	}
	hasEmpty := slices.ContainsFunc(fields, func(f field) bool { return f.value == "" })
	for _, with := range []struct{ signType, empty bool }{{}, {empty: true}, {signType: true}, {true, true}} {
		if with.empty && !hasEmpty {
			continue
		}
		text, err := d.signedText(alipayID, func(f field) bool {
			return f.name != "sign" && (with.signType || f.name != "sign_type") && (with.empty || f.value != "")
		})
		if hashed := sha256.Sum256(text); err != nil || v.matchesRSA(hashed[:], signature) {
			return err
		}
	}
	return mismatch
}
