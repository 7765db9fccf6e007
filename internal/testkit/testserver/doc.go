// Package testserver starts throwaway database servers on loopback, for the tests and the benchmark.
package testserver
