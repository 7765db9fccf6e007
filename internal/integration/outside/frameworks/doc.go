// Package frameworks runs package adaptertest in each web framework, and tests what is particular to each.
package frameworks
