// Package storekit has the parts from which idem's own stores are built, for anyone who writes another.
// An application that only uses a store does not need it.
//
// There are two ways to write a store:
//
//   - For a server that can insert a row if it is missing, and replace a row if it is unchanged, implement
//     [Table] and call [NewTableStore]. The Redis, PostgreSQL and MySQL stores are built this way.
//   - Where your code can read and write a record in one atomic step, implement [idem.Store] itself, and let
//     [Found] decide what each call does. The memory and SQLite stores are built this way.
//
// Either way, report failures with [Unavailable] and [InDoubt], and check the store with package storetest.
// Package lockqueue adds locks to a store.
//
// The rest is optional. A [Batcher] lets concurrent calls share a round trip, [Every] paces the deletion of
// expired records, and [ParseURL] reads the address of a server without ever showing its password.
//
// # Tombstones
//
// The engine sometimes withdraws a claim that got no answer. A copy of that claim may still be on its way to the
// store, and must not take effect when it arrives. So the store keeps a tombstone for the claim's owner, for as long
// as [idem.Finish.Keep] says. A claim whose owner has a tombstone changes nothing.
package storekit
