package gateway

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"

	"github.com/idem/idem/internal/config"
)

// tlsConfigs are nil where TLS is not used.
type tlsConfigs struct{ listener, upstream *tls.Config }

func loadTLS(c *config.Config) (configs tlsConfigs, err error) {
	if c.Upstream.Scheme == "https" {
		configs.upstream = &tls.Config{ServerName: c.Upstream.Hostname(), ClientSessionCache: tls.NewLRUClientSessionCache(0)}
		if configs.upstream.RootCAs, err = loadAuthorities("upstream_ca", c.UpstreamCA); err != nil {
			return configs, err
		}
	}
	if c.TLSCert == "" {
		return configs, nil
	}
	certificate, err := tls.LoadX509KeyPair(c.TLSCert, c.TLSKey)
	if err != nil {
		return configs, fmt.Errorf("tls_cert %s with tls_key %s: %w", c.TLSCert, c.TLSKey, err)
	}
	configs.listener = &tls.Config{Certificates: []tls.Certificate{certificate}}
	if c.TLSClientCA != "" {
		configs.listener.ClientAuth = tls.RequireAndVerifyClientCert
		configs.listener.ClientCAs, err = loadAuthorities("tls_client_ca", c.TLSClientCA)
	}
	return configs, err
}

// loadAuthorities returns nil, which means the system's, for an empty path.
func loadAuthorities(setting, path string) (*x509.CertPool, error) {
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
