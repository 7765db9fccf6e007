// Package outside tests idem against what was written elsewhere: a browser, and the
// libraries of webhook senders, JWT issuers and retrying clients.
package outside
