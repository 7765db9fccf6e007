// Package idem makes a repeated request harmless. Work runs once for its key, and every retry gets the first result.
//
// # Getting started
//
// Open a [Store], such as package sqlitestore's, and start an [Engine] on it with [New]. Then put your work behind the engine:
//
//   - [Do] guards any function.
//   - Package idemhttp guards HTTP handlers, package idemgrpc gRPC calls, and package idemmq message consumers.
//   - Package idemsql commits the record in the same database transaction as the work.
//
// Inside guarded work, [Step] runs a part that must not be repeated when the work is resumed, and [ChildKey] makes a
// key for a call to another service. [Retryable] says that the work has done nothing, and [Uncertain] says that it cannot tell.
// A [Policy] sets the timeouts and what a retry meets after a failure. When idem refuses a request, the error is an [*Error].
// Call [Engine.Shutdown] before you close the store.
//
// # Records
//
// The engine keeps one record for each operation. The record decides whether a request runs, waits, gets a replay or is refused:
//
//	absent --claim--> running --complete--> done --retention--> absent
//	                   |  \--release--> absent
//	                   \--panic, timeout, lost reply, lapsed lease--> unknown
//
// A record is unknown when nobody can know whether its work happened. The work is then not repeated until a
// [RecoverFunc] or an operator has found out. [Engine.Unfinished] lists such records, and [Engine.Resolve] and [Engine.Release] settle them.
//
// # Extending idem
//
// The rest of this package is for those who extend idem.
//
//   - An adapter for another protocol fills in a [Request], calls [Engine.Execute], and says in a [Report] how the work ended.
//   - A store implements [Store], can build on package storekit, and is checked by package storetest.
//   - A [Ledger] keeps records in the work's own transaction.
//   - An [Observer] is told what the engine does, for metrics and traces.
package idem
