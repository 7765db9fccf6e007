// Package outside tests idem against what was written elsewhere: a browser, and the
// libraries of webhook senders, JWT issuers and retrying clients. It is a module of
// its own, since idem's requirements would raise a user's versions of those libraries.
package outside
