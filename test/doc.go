// Package integration tests the built programs, the docs and the modules as a whole.
//
// This directory is a module of its own, so that the libraries which its tests need are no requirements of idem's users.
// It holds the tests that cross packages. A test of one package is beside that package.
package integration
