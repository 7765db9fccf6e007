// Package brokers tests idemmq's sub-packages on nats-server, on RabbitMQ and on franz-go's in-process Kafka cluster.
package brokers
