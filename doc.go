// Package idem makes a repeated request harmless.
//
// An [Engine] keeps one record per operation in a [Store] and decides from it
// whether work runs, waits, is replayed or is refused:
//
//	absent --claim--> running --complete--> done --retention--> absent
//	                   |  \--release--> absent
//	                   \--panic, timeout, lost reply, lapsed lease--> unknown
//
// [Do] guards any function. Package idemhttp guards HTTP handlers. Other
// adapters build on [Engine.Begin].
package idem
