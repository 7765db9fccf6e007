package storekit

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// TLSOptions returns the names of the options that [URL.TLS] reads.
func TLSOptions() []string { return []string{"ca_file", "cert_file", "key_file"} }

// TLS returns a configuration that verifies the server. The option ca_file names the authorities to trust in place
// of the system's, and cert_file with key_file names a certificate for the client.
func (u URL) TLS() (config *tls.Config, err error) {
	config = &tls.Config{}
	config.RootCAs, err = LoadAuthorities("ca_file", u.Options.Get("ca_file"))
	if err != nil {
		return nil, err
	}
	if u.Options.Has("cert_file") || u.Options.Has("key_file") {
		certificate, err := tls.LoadX509KeyPair(u.Options.Get("cert_file"), u.Options.Get("key_file"))
		if err != nil {
			return nil, fmt.Errorf("cert_file with key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return config, nil
}

// LoadAuthorities reads the certificates in the PEM file at path. Its errors name the setting that gave the path.
// For an empty path it returns nil, which package tls takes for the system's authorities.
func LoadAuthorities(setting, path string) (*x509.CertPool, error) {
	if path == "" {
		return nil, nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", setting, err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s: %s holds no PEM certificate", setting, path)
	}
	return pool, nil
}
