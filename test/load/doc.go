// Package load puts the built gateway under load, with its memory capped. Its tests run at a small size unless they are given -full.
package load
