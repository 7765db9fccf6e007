// Package frameworks runs package guardtest in each web framework, and tests what is particular to each.
package frameworks
