package gateway

import (
	"crypto/tls"
	"fmt"

	"github.com/idem/idem/cmd/idem/internal/config"
	"github.com/idem/idem/store/storekit"
)

// tlsConfigs holds the TLS settings towards clients and towards the upstream. Each is nil if that side uses no TLS.
type tlsConfigs struct{ listener, upstream *tls.Config }

func loadTLS(c *config.Config) (configs tlsConfigs, err error) {
	if c.Upstream.Scheme == "https" {
		configs.upstream = &tls.Config{ServerName: c.Upstream.Hostname(), ClientSessionCache: tls.NewLRUClientSessionCache(0)}
		configs.upstream.RootCAs, err = storekit.LoadAuthorities("upstream_ca", c.UpstreamCA)
		if err != nil {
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
		configs.listener.ClientCAs, err = storekit.LoadAuthorities("tls_client_ca", c.TLSClientCA)
	}
	return configs, err
}
