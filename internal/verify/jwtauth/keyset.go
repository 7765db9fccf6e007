package jwtauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/idem/idem/internal/cached"
)

const (
	fetchTime  = 4 * time.Second
	maxSetSize = 1 << 20
	// refetchPause keeps tokens with made-up key ids from flooding the issuer.
	refetchPause = 5 * time.Second
)

// KeySet is an issuer's JWKS. It is fetched when first needed.
type KeySet struct {
	keys cached.Value[[]jose.JSONWebKey]
}

// CheckURL returns an error for an address that is not an HTTP URL. The error does not repeat the address, which may hold a password.
func CheckURL(address string) error {
	if u, err := url.Parse(address); err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" {
		return errors.New("the JWKS URL is not an https:// or http:// URL")
	}
	return nil
}

// NewKeySet returns the key set at an address that has passed CheckURL.
func NewKeySet(address string, log *slog.Logger) *KeySet {
	s := &KeySet{}
	s.keys.Refresh, s.keys.MaxAge = 10*time.Minute, 24*time.Hour
	s.keys.Load = func() ([]jose.JSONWebKey, error) {
		keys, err := fetch(address)
		if failure, ok := errors.AsType[*url.Error](err); ok {
			err = failure.Err // without the URL's query
		}
		if err != nil {
			log.Error("the JWKS could not be fetched", "error", err)
		}
		return keys, err
	}
	return s
}

func (s *KeySet) current() ([]jose.JSONWebKey, error) { return s.keys.Get() }
func (s *KeySet) renewed() ([]jose.JSONWebKey, error) { return s.keys.Reload(refetchPause) }

func fetch(address string) (keys []jose.JSONWebKey, _ error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTime)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true // the next fetch is minutes away
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var set struct{ Keys []json.RawMessage }
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("its server answered with status %d", response.StatusCode)
	} else if err := json.NewDecoder(io.LimitReader(response.Body, maxSetSize)).Decode(&set); err != nil {
		return nil, fmt.Errorf("it is not JSON of at most %d bytes: %w", maxSetSize, err)
	}
	for _, text := range set.Keys {
		// A key of an unknown type is skipped, so that the others still work. A secret key is skipped too, since anyone can read it here.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) == nil && key.IsPublic() && key.Use != "enc" {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no public signing key: the URL must be the issuer's jwks_uri")
	}
	return keys, nil
}
