// Package frameworks tests the guard behind chi's router and middleware, and one guard in all the frameworks at once.
package frameworks
