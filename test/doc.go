// Package integration tests the built programs, the docs and the module as a whole.
package integration
