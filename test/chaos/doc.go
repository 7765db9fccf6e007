// Package chaos tests that idem keeps its promises while its processes, stores and
// connections fail. The workloads, faults and checks are described in docs/chaos.md.
package chaos
