// Package brokertest is the suite that the consumer of every broker passes, and the tools that each broker's own tests share with it.
package brokertest
