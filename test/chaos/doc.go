// Package chaos tests idem's promises under injected faults, as docs/chaos.md describes.
package chaos
