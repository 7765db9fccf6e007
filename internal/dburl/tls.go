package dburl

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
)

// TLSOptions are the options that TLS reads.
var TLSOptions = []string{"ca_file", "cert_file", "key_file"}

// TLS returns a configuration that verifies the server, with the files that the URL names.
func (u URL) TLS() (config *tls.Config, err error) {
	config = &tls.Config{}
	if config.RootCAs, err = LoadAuthorities("ca_file", u.Options.Get("ca_file")); err != nil {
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

// LoadAuthorities reads the PEM file that a setting names. For no file it
// returns nil, which means the system's authorities.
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
