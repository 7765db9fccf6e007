// Package brokers tests idemwatermill on a real broker. It is not in that module, where NATS would become a requirement.
package brokers
