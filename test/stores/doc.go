// Package stores tests the stores that live on servers, against real ones.
package stores
