//go:build unix

package idemkafka_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemkafka"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/brokertest"
)

const partitions = 2

// clusters are found by their address.
var clusters sync.Map

func kafkaCluster(t *testing.T) string {
	cluster := testkit.Must(kfake.NewCluster(kfake.NumBrokers(1), kfake.GroupMinSessionTimeout(time.Second)))
	t.Cleanup(cluster.Close)
	clusters.Store(cluster.ListenAddrs()[0], cluster)
	return cluster.ListenAddrs()[0]
}

func TestSuite(t *testing.T) {
	brokertest.Run(t, brokertest.Broker{
		Address: kafkaCluster,
		Open:    func(t *testing.T, address, name string) brokertest.Queue { return openTopic(t, address, name) },
	})
}

type topic struct {
	t             *testing.T
	cluster       *kfake.Cluster // nil in another process
	address, name string
	published     atomic.Int32
}

func openTopic(t *testing.T, address, name string) *topic {
	found, _ := clusters.Load(address)
	cluster, _ := found.(*kfake.Cluster)
	return &topic{t: t, cluster: cluster, address: address, name: name}
}

func (p *topic) Create() { testkit.Check(p.cluster.CreateTopic(p.name, partitions, nil)) }

func (p *topic) produce(record *kgo.Record) {
	client := testkit.Must(kgo.NewClient(kgo.SeedBrokers(p.address), kgo.DefaultProduceTopic(p.name), kgo.RecordPartitioner(kgo.ManualPartitioner())))
	defer client.Close()
	testkit.Check(client.ProduceSync(p.t.Context(), record).FirstErr())
}

// Publish takes the partitions in turn, so that copies can reach different members.
func (p *topic) Publish(id, text string) {
	p.produce(&kgo.Record{Partition: p.published.Add(1) % partitions, Value: []byte(text), Headers: []kgo.RecordHeader{{Key: "id", Value: []byte(id)}}})
}

func (p *topic) member(group string, more ...kgo.Opt) []kgo.Opt {
	return append(more, kgo.SeedBrokers(p.address), kgo.ConsumeTopics(p.name), kgo.ConsumerGroup(group),
		kgo.SessionTimeout(2*time.Second), kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond))
}

func kafkaConsumer(engine *idem.Engine, options idemkafka.Options, handler brokertest.TextHandler) *idemkafka.Consumer {
	return testkit.Must(idemkafka.New(engine, options, func(ctx context.Context, record *kgo.Record) error { return handler(ctx, string(record.Value)) }))
}

func (p *topic) Consume(ctx context.Context, engine *idem.Engine, with brokertest.Settings, handler brokertest.TextHandler) error {
	options := brokertest.OptionsFor[*kgo.Record](with)
	options.ID = func(record *kgo.Record) string { return string(record.Headers[0].Value) }
	return kafkaConsumer(engine, options, handler).Consume(ctx, p.member("billing")...)
}

func (p *topic) committed(group string, partition int32) int64 {
	if info := p.cluster.GroupInfo(group); info != nil {
		return info.Commits[p.name][partition].Offset
	}
	return 0
}

func (p *topic) Left() (count int) {
	for _, partition := range p.cluster.PartitionInfos(p.name) {
		count += int(partition.HighWatermark - p.committed("billing", partition.Partition))
	}
	return count
}

func newTopic(t *testing.T, texts ...string) *topic {
	t.Parallel()
	p := openTopic(t, kafkaCluster(t), brokertest.UniqueName())
	p.Create()
	for _, text := range texts {
		p.produce(kgo.StringRecord(text))
	}
	return p
}

// start consumes with the default ids.
func (p *topic) start(engine *idem.Engine, group string, handler brokertest.TextHandler, more ...kgo.Opt) (stop func()) {
	consumer := kafkaConsumer(engine, brokertest.OptionsFor[*kgo.Record](brokertest.Settings{Policy: idem.Policy{Wait: idem.NoWait}}), handler)
	return brokertest.Background(p.t, func(ctx context.Context) error { return consumer.Consume(ctx, p.member(group, more...)...) })
}

func (p *topic) awaitCommit(group string, offset int64) {
	p.t.Helper()
	testkit.Eventually(p.t, "the commit", func() bool { return p.committed(group, 0) == offset })
}

func TestKafkaRetriesInPlaceAndCommitsOnlyWhatCameBefore(t *testing.T) {
	p := newTopic(t, "a", "b", "c")
	var handled brokertest.Journal
	stop := p.start(brokertest.NewInstance(t).Engine, "billing", func(_ context.Context, text string) error {
		times := handled.Add(text)
		if offset := p.committed("billing", 0); text == "b" && times > 1 && offset != 1 {
			t.Errorf("the offset is %d while the second record fails", offset)
		}
		if text == "b" && times < 3 {
			return errors.New("the bank is closed")
		}
		return nil
	})
	brokertest.WantDrained(t, p, stop)
	handled.Want(t, "a", "b", "b", "b", "c")
}

func TestKafkaRecordsAreKnownByTheirPlace(t *testing.T) {
	p, engine := newTopic(t, "pay", "pay"), brokertest.NewInstance(t).Engine
	var handled brokertest.Journal
	for _, group := range []string{"first", "reads it all again"} {
		stop := p.start(engine, group, handled.Handle)
		p.awaitCommit(group, 2)
		stop()
		handled.Want(t, "pay", "pay")
	}

	// A new topic of the same name counts from zero again.
	testkit.Check(p.cluster.DeleteTopic(p.name))
	p.Create()
	p.produce(&kgo.Record{Value: []byte("pay"), Timestamp: time.Now().Add(time.Second)})
	brokertest.WantDrained(t, p, p.start(engine, "billing", handled.Handle))
	handled.Want(t, "pay", "pay", "pay")
}

func TestKafkaMemberThatLosesItsPartitionMidRecordKeepsTheOrderAndTheOffset(t *testing.T) {
	p, store := newTopic(t, "a", "b", "c"), testkit.MemoryStore(t)
	slow, heir := testkit.NewInstance(t, store, idem.Options{}), testkit.NewInstance(t, store, idem.Options{})
	var handled brokertest.Journal
	finish := brokertest.NewGate(t)
	// The range balancer gives the first partition to the member whose id sorts first.
	balancer := kgo.Balancers(kgo.RangeBalancer())
	stopSlow := p.start(slow.Engine, "billing", func(_ context.Context, text string) error {
		if handled.Add(text); text == "b" {
			slow.Link.Break("Claim", testkit.Drop)
			<-finish.Opened
		}
		return nil
	}, balancer, kgo.ClientID("z"))
	handled.Await(t, 2)
	stopHeir := p.start(heir.Engine, "billing", handled.Handle, balancer, kgo.ClientID("a"))
	brokertest.AwaitLogs(t, heir, "in-progress", 2)
	handled.Want(t, "a", "b")
	p.awaitCommit("billing", 1)

	finish.Open()
	p.produce(kgo.StringRecord("d"))
	p.awaitCommit("billing", 4)
	stopSlow()
	stopHeir()
	handled.Want(t, "a", "b", "c", "d")
	if offset := p.committed("billing", 0); offset != 4 {
		t.Errorf("the slow member set the offset back to %d", offset)
	}
}

func TestKafkaRefusesOptionsThatWouldSkipRecords(t *testing.T) {
	p := newTopic(t)
	consumer := kafkaConsumer(brokertest.NewInstance(t).Engine, idemkafka.Options{Name: "billing"}, new(brokertest.Journal).Handle)
	for _, options := range [][]kgo.Opt{{kgo.SeedBrokers(p.address), kgo.ConsumeTopics(p.name)}, p.member("billing", kgo.GreedyAutoCommit())} {
		if err := consumer.Consume(t.Context(), options...); err == nil || !strings.Contains(err.Error(), "kgo.ConsumerGroup") {
			t.Errorf("it ended with %v", err)
		}
	}
}

// A share group is the one kind of Kafka consumer whose deliveries are counted.
func TestKafkaRefusesAShareGroup(t *testing.T) {
	p := newTopic(t)
	consumer := kafkaConsumer(brokertest.NewInstance(t).Engine, idemkafka.Options{Name: "billing"}, new(brokertest.Journal).Handle)
	err := consumer.Consume(t.Context(), kgo.SeedBrokers(p.address), kgo.ConsumeTopics(p.name), kgo.ShareGroup("billing"))
	if err == nil || !strings.Contains(err.Error(), "kgo.ConsumerGroup") {
		t.Errorf("it ended with %v", err)
	}
}
