package gateway_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/idem/idem/internal/testkit"
)

func asPEM(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func selfSigned() (certificate tls.Certificate, certificatePEM, keyPEM string) {
	key := testkit.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	template.Subject.CommonName = rand.Text()
	certificatePEM = asPEM("CERTIFICATE", testkit.Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)))
	keyPEM = asPEM("PRIVATE KEY", testkit.Must(x509.MarshalPKCS8PrivateKey(key)))
	return testkit.Must(tls.X509KeyPair([]byte(certificatePEM), []byte(keyPEM))), certificatePEM, keyPEM
}

func TestHTTPSUpstream(t *testing.T) {
	bothWays(t, func(t *testing.T, key func() string) {
		r := newRig(t, created)
		r.upstream.EnableHTTP2 = true
		r.upstream.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
		r.upstream.Config.ErrorLog = log.New(io.Discard, "", 0)
		r.upstream.StartTLS()
		r.serve(r.upstream.URL, "").send("POST", "/pay", "{}", key()).WantRefusal(t, 502, "upstream-unavailable", true)
		if !r.logs.Has("certificate") {
			t.Errorf("the log is:\n%s", &r.logs)
		}
		r.serve(r.upstream.URL, "upstream_ca: "+r.write("ca.pem", asPEM("CERTIFICATE", r.upstream.Certificate().Raw)))
		for range 3 {
			r.send("POST", "/pay", "{}", key(), "Host: public.example").WantFresh(t, 201)
		}
		if host := r.last.Load().Host; "https://"+host != r.upstream.URL {
			t.Errorf("the host is %s", host)
		}
	})
}

func TestListenerSpeaksTLSAndHTTP2AndBindsClientCertificates(t *testing.T) {
	server, serverPEM, serverKey := selfSigned()
	alice, alicePEM, _ := selfSigned()
	bob, bobPEM, _ := selfSigned()
	r := newRig(t, created)
	r.upstream.Start()
	r.serve(r.upstream.URL, fmt.Sprintf("tls_cert: %s\ntls_key: %s\ntls_client_ca: %s",
		r.write("cert.pem", serverPEM), r.write("key.pem", serverKey), r.write("clients.pem", alicePEM+bobPEM)))
	roots := x509.NewCertPool()
	roots.AddCert(server.Leaf)
	post := func(http2 bool, certificates ...tls.Certificate) testkit.Answer {
		var protocols http.Protocols
		protocols.SetHTTP1(!http2)
		protocols.SetHTTP2(http2)
		transport := &http.Transport{Protocols: &protocols, TLSClientConfig: &tls.Config{RootCAs: roots, Certificates: certificates}}
		defer transport.CloseIdleConnections()
		return testkit.Send(&http.Client{Transport: transport}, testkit.NewRequest(t.Context(), "POST", r.url, "{}", theKey))
	}
	first := post(true, alice).WantFresh(t, 201)
	r.seen().WantHeader(t, "X-Forwarded-Proto", "https")
	post(false, alice).WantReplayOf(t, first)
	post(true, bob).WantRefusal(t, 409, "caller-mismatch", false)
	if post(false).Err == nil {
		t.Error("a client without a certificate got in")
	}
}

func TestListenerSpeaksHTTP2WithoutTLS(t *testing.T) {
	r := start(t, "", created)
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	client := &http.Client{Transport: &http.Transport{Protocols: &protocols}}
	defer client.CloseIdleConnections()
	first := testkit.Send(client, testkit.NewRequest(t.Context(), "POST", r.url+"/pay", "", theKey)).WantFresh(t, 201)
	r.send("POST", "/pay", "", theKey).WantReplayOf(t, first)
}
