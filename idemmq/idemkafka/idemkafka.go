// Package idemkafka handles each Kafka record once and in its partition's order, through franz-go; see [idemmq].
//
// A record's id is its topic, partition, offset and timestamp. To catch what a producer sends twice, set Options.ID.
package idemkafka

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq"
)

const (
	// batchSize bounds the records that are delivered again after a crash.
	batchSize  = 100
	commitTime = 10 * time.Second
	// fetchPause is the pause after a poll that returned only errors.
	fetchPause = time.Second
)

// Options are those of [idemmq].
type Options = idemmq.Options[*kgo.Record]

// Handler returns nil to have the record's offset committed.
type Handler func(ctx context.Context, record *kgo.Record) error

// Consumer handles Kafka records. It is safe for concurrent use.
type Consumer struct {
	consumer *idemmq.Consumer[*kgo.Record]
	handler  Handler
}

// New returns a consumer that runs handler once for each record.
func New(engine *idem.Engine, options Options, handler Handler) (*Consumer, error) {
	consumer, err := idemmq.New(engine, options, describe)
	if err != nil {
		return nil, err
	}
	return &Consumer{consumer, handler}, nil
}

// Consume joins the group that options name, handles records one at a time, and commits their offsets. A commit
// covers all earlier offsets, so a record that fails is retried in place, and holds up this member's other records.
// It returns nil when ctx ends, after finishing the current record. Call it several times to handle several at once.
//
// It makes a client of its own, since one that commits by itself, or is polled again later, would skip records.
func (c *Consumer) Consume(ctx context.Context, options ...kgo.Opt) error {
	client, err := kgo.NewClient(append(slices.Clip(options), kgo.DisableAutoCommit())...)
	if err != nil {
		return fmt.Errorf("idemkafka: the options must have kgo.ConsumerGroup, and nothing about automatic commits: %w", err)
	}
	defer client.CloseAllowingRebalance()
	for ctx.Err() == nil {
		fetches := client.PollRecords(ctx, batchSize)
		if fetches.IsClientClosed() {
			return fmt.Errorf("idemkafka: poll: %w", kgo.ErrClientClosed)
		}
		fetches.EachPartition(func(partition kgo.FetchTopicPartition) {
			if ctx.Err() == nil {
				c.consumer.BrokerFailed(ctx, "fetch", partition.Err)
				c.handleInOrder(ctx, client, partition.Records)
			}
		})
		client.AllowRebalance()
		if fetches.Err() != nil && fetches.Empty() {
			idemmq.Outcome{Delay: fetchPause}.Wait(ctx)
		}
	}
	return nil
}

// Handle is for a loop of your own. It retries in place, and returns nil once the record's offset may be
// committed. An error means that ctx has ended: then handle and commit nothing later from that partition.
func (c *Consumer) Handle(ctx context.Context, record *kgo.Record) error {
	return c.retryInPlace(ctx, record, func() {})
}

func (c *Consumer) retryInPlace(ctx context.Context, record *kgo.Record, beforePause func()) error {
	for ctx.Err() == nil {
		outcome := c.consumer.Handle(ctx, record, c.work)
		if outcome.Action != idemmq.Retry {
			return nil
		}
		beforePause()
		outcome.Wait(ctx)
	}
	return ctx.Err()
}

// handleInOrder handles the records of one partition, and commits their offsets. It goes on even if the partition moves
// to another member. Neither member goes past a record before that record is done, so together they keep the order.
func (c *Consumer) handleInOrder(ctx context.Context, client *kgo.Client, records []*kgo.Record) {
	var uncommitted *kgo.Record
	commit := func() {
		if uncommitted != nil && c.commit(ctx, client, uncommitted) {
			uncommitted = nil
		}
	}
	for _, record := range records {
		if c.retryInPlace(ctx, record, commit) != nil {
			break
		}
		uncommitted = record
	}
	commit()
}

// commit commits a record's offset, and reports whether there is nothing left to commit.
func (c *Consumer) commit(ctx context.Context, client *kgo.Client, record *kgo.Record) bool {
	// Kafka would let a member move the offset of a partition backwards after it has lost that partition.
	if _, owned := client.UncommittedOffsets()[record.Topic][record.Partition]; !owned {
		return true
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), commitTime)
	defer cancel()
	err := client.CommitRecords(ctx, record)
	c.consumer.BrokerFailed(ctx, "commit", err)
	return err == nil
}

// work gives the handler a copy of the record, since the original is used again for a retry and for the commit.
func (c *Consumer) work(ctx context.Context, record *kgo.Record) ([]byte, error) {
	own := *record
	return nil, c.handler(ctx, &own)
}

func describe(record *kgo.Record) idemmq.Message {
	position := strconv.AppendInt(make([]byte, 0, 56), int64(record.Partition), 10)
	position = strconv.AppendInt(append(position, ':'), record.Offset, 10)
	position = strconv.AppendInt(append(position, '@'), record.Timestamp.UnixMilli(), 10)
	return idemmq.Message{Source: record.Topic, Position: string(position), Envelope: []string{string(record.Key)}, Payload: record.Value}
}
