//go:build unix

package idemkafka_test

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/idem/idem/idemmq/idemkafka"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/brokertest"
)

// The code in the docs needs a broker, so it runs from tests, which can be skipped, and not from Example functions.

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

func TestExampleOnKafkaAndSQL(t *testing.T) {
	t.Parallel()
	p := openTopic(t, kafkaCluster(t), "orders")
	p.Create()
	p.Publish("", "A-7")
	pool, db := brokertest.OpenBooks(t, filepath.Join(t.TempDir(), "books.db"), func() {})
	testkit.Must(pool.ExecContext(t.Context(), "CREATE TABLE charges (order_id TEXT)"))
	brokertest.WantDrained(t, p, brokertest.Background(t, func(ctx context.Context) error { return onKafkaAndSQL(ctx, db, p.address) }))
	var charges int
	if testkit.Check(pool.QueryRowContext(t.Context(), "SELECT count(*) FROM charges").Scan(&charges)); charges != 1 {
		t.Errorf("there are %d charges", charges)
	}
}
