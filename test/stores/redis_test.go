//go:build unix

package stores_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/redis/rueidis"

	"github.com/idem/idem"
	"github.com/idem/idem/internal/testkit"
	"github.com/idem/idem/internal/testkit/testserver"
	"github.com/idem/idem/store/redisstore"
)

func tell(t *testing.T, server *testserver.Server, command string) func() {
	t.Helper()
	return func() { testkit.Must(server.Command(t.Context(), strings.Fields(command)...)) }
}

func TestEvictingRedisIsRefusedAndAForgetfulOneWarnedAbout(t *testing.T) {
	server := own(t, redisWith("redis-server", "--maxmemory-policy", "volatile-lru"))
	var log testkit.Log
	_, err := tryOpen(t, "redis://"+server.Address, &log)
	wantError(t, err, "volatile-lru")
	if testkit.Must(tryOpen(t, "redis://"+server.Address+"?allow_eviction=true", &log)); !log.Has("appendonly yes") {
		t.Errorf("the log is %q", &log)
	}
	var quiet testkit.Log
	if testkit.Must(tryOpen(t, redis.database(t).url, &quiet)); quiet.String() != "" {
		t.Errorf("the log is %q", &quiet)
	}

	db := cluster.database(t)
	tell(t, db.server.Others[1], "CONFIG SET maxmemory-policy allkeys-lru")()
	defer tell(t, db.server.Others[1], "CONFIG SET maxmemory-policy noeviction")()
	_, err = tryOpen(t, db.url, &log)
	wantError(t, err, db.server.Others[1].Address+" evicts keys")
}

func TestRedisThatIsFullOrReadOnly(t *testing.T) {
	server := own(t, redisWith("redis-server"))
	url := "redis://" + server.Address
	f, store, admitted := newFleet(t, url), open(t, url), newClaim("admitted")
	testkit.Must(store.Claim(t.Context(), admitted))
	first := f.post(0, "first")
	f.survives(tell(t, server, "CONFIG SET maxmemory 1"), func() {
		f.post(1, "first").WantReplayOf(t, first)
		if lost, err := store.Renew(t.Context(), []idem.Lease{admitted.Lease}); len(lost) > 0 || err != nil {
			t.Fatalf("Renew = %v, %v", lost, err)
		}
		testkit.Check(store.Finish(t.Context(), finishOf(admitted, idem.Done, "r")))
		tell(t, server, "CONFIG SET maxmemory 0")()
	}, "memory is full")

	// Its primary is a proxy that lets nothing through, so it keeps its data.
	nowhere, _ := proxied(t, database{server: server})
	nowhere.Set(testserver.Down)
	f.survives(tell(t, server, "REPLICAOF "+strings.Replace(nowhere.Address, ":", " ", 1)), tell(t, server, "REPLICAOF NO ONE"), "read-only")
}

func TestSentinelFailoverKeepsWhatTheReplicaHad(t *testing.T) {
	server := own(t, testserver.RedisSentinel)
	primary, replica := server.Others[0], server.Others[1]
	url := "redis+sentinel://" + testserver.FreeAddress() + "," + server.Address + "/main"
	waiting, plain := newFleet(t, url+"?wait_replicas=1"), newFleet(t, url)
	var answers [20]testkit.Answer
	for i := range answers {
		answers[i] = waiting.insist(fmt.Sprint(i)).WantFresh(t, 200)
	}
	primary.Kill()
	testkit.Eventually(t, "the failover", func() bool { return replica.Says("role:master", "INFO")(t.Context()) == nil })
	for i := range answers {
		plain.insist(fmt.Sprint(i)).WantReplayOf(t, answers[i])
	}
	plain.insist("after").WantFresh(t, 200)

	// Now there is no replica to wait for, and sending the claim again does not get round that.
	if waiting.post(0, "alone").WantRefusal(t, 503, "store-unavailable", true); waiting.count("alone") != 0 {
		t.Error("a request ran although no replica had its claim")
	}
}

func TestClusterSpreadsKeysAndCanWaitForReplicas(t *testing.T) {
	db := cluster.database(t)
	f := newFleet(t, db.url)
	for i := range 60 {
		first := f.post(0, fmt.Sprint("{same tag}", i)).WantFresh(t, 200)
		f.post(1, fmt.Sprint("{same tag}", i)).WantReplayOf(t, first)
	}
	for _, node := range append(db.server.Others, db.server) {
		testkit.Check(node.Says("db0:keys=", "INFO", "keyspace")(t.Context()))
	}
	_, err := open(t, db.url+"?wait_replicas=1").Claim(t.Context(), newClaim("k"))
	wantError(t, err, "reached 0 of 1 replicas")
}

// writeCertificate writes the test certificate of package httptest, which names 127.0.0.1.
func writeCertificate(t *testing.T) (certificate, key string) {
	t.Helper()
	source := httptest.NewTLSServer(nil)
	defer source.Close()
	dir, pair := t.TempDir(), source.TLS.Certificates[0]
	for name, der := range map[string][]byte{"CERTIFICATE": pair.Certificate[0], "PRIVATE KEY": testkit.Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey))} {
		testkit.Check(os.WriteFile(filepath.Join(dir, name[:1]), pem.EncodeToMemory(&pem.Block{Type: name, Bytes: der}), 0o600))
	}
	return filepath.Join(dir, "C"), filepath.Join(dir, "P")
}

func TestRedisOverTLS(t *testing.T) {
	certificate, key := writeCertificate(t)
	address := testserver.FreeAddress()
	_, port, _ := net.SplitHostPort(address)
	own(t, redisWith("redis-server", "--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key, "--tls-auth-clients", "no"))
	_, err := tryOpen(t, "rediss://"+address, &testkit.Log{})
	wantError(t, err, "certificate")
	newFleet(t, "rediss://"+address+"?ca_file="+certificate).post(0, "k").WantFresh(t, 200)
}

func TestRedisOnTheUsersClient(t *testing.T) {
	db := redis.database(t)
	client := testkit.Must(rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{db.server.Address}}))
	defer client.Close()
	store := testkit.Must(redisstore.New(t.Context(), client, redisstore.Options{}))
	testkit.Must(store.Claim(t.Context(), newClaim("k")))
	testkit.Check(store.Close())
	keys := testkit.Must(client.Do(t.Context(), client.B().Keys().Pattern("idem:"+strings.Repeat("?", 43)).Build()).AsStrSlice())

	testkit.Check(client.Do(t.Context(), client.B().Setrange().Key(keys[0]).Offset(0).Value("\x02").Build()).Error())
	_, err := open(t, db.url).Claim(t.Context(), newClaim("k"))
	wantError(t, err, "format that this release cannot read")
}
