//go:build unix

package brokers_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemamqp"
	"github.com/idem/idem/idemmq/idemkafka"
	"github.com/idem/idem/idemmq/idemnats"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

// The code in the docs needs a broker, so it runs from tests, which can be skipped, and not from Example functions.

type biller func(ctx context.Context, order []byte) error

func (j *journal) bill(ctx context.Context, order []byte) error { return j.handle(ctx, string(order)) }

func onNATS(ctx context.Context, engine *idem.Engine, orders jetstream.Consumer, bill biller) error {
	consumer, err := idemnats.New(engine, idemnats.Options{Name: "billing"}, func(ctx context.Context, msg jetstream.Msg) error {
		return bill(ctx, msg.Data())
	})
	if err != nil {
		return err
	}
	return consumer.Consume(ctx, orders)
}

func onRabbitMQ(ctx context.Context, engine *idem.Engine, channel *amqp.Channel, queue string, bill biller) error {
	consumer, err := idemamqp.New(engine, idemamqp.Options{Name: "billing"}, func(ctx context.Context, d *idemamqp.Delivery) error {
		return bill(ctx, d.Body)
	})
	if err != nil {
		return err
	}
	return consumer.Consume(ctx, channel, queue)
}

func onKafkaAndSQL(ctx context.Context, db *idemsql.DB[*sql.Tx], address string) error {
	consumer, err := idemkafka.New(db.Engine(), idemkafka.Options{Name: "billing"}, func(ctx context.Context, record *kgo.Record) error {
		return db.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO charges VALUES (?)", record.Value)
			return err
		})
	})
	if err != nil {
		return err
	}
	return consumer.Consume(ctx, kgo.SeedBrokers(address), kgo.ConsumerGroup("billing"), kgo.ConsumeTopics("orders"))
}

func TestExampleOnNATS(t *testing.T) {
	s, engine := newStream(t), newInstance(t).Engine
	var billed journal
	s.publish("", "A-7")
	wantDrained(t, s, background(t, func(ctx context.Context) error { return onNATS(ctx, engine, s.consumer(), billed.bill) }))
	billed.want(t, "A-7")
}

func TestExampleOnRabbitMQ(t *testing.T) {
	q, engine := newRabbitQueue(t), newInstance(t).Engine
	var billed journal
	q.publish("m1", "A-7")
	q.publish("m1", "A-7")
	q.publish("m2", "A-8")
	stop := background(t, func(ctx context.Context) error {
		return onRabbitMQ(ctx, engine, testkit.Must(q.conn.Channel()), q.name, billed.bill)
	})
	billed.await(t, 2)
	wantDrained(t, q, stop)
	billed.want(t, "A-7", "A-8")
}

func TestExampleOnKafkaAndSQL(t *testing.T) {
	t.Parallel()
	p := openTopic(t, kafkaCluster(t), "orders")
	p.create()
	p.publish("", "A-7")
	pool, db := openBooks(t, filepath.Join(t.TempDir(), "books.db"), func() {})
	testkit.Must(pool.ExecContext(t.Context(), "CREATE TABLE charges (order_id TEXT)"))
	wantDrained(t, p, background(t, func(ctx context.Context) error { return onKafkaAndSQL(ctx, db, p.address) }))
	var charges int
	if testkit.Check(pool.QueryRowContext(t.Context(), "SELECT count(*) FROM charges").Scan(&charges)); charges != 1 {
		t.Errorf("there are %d charges", charges)
	}
}
