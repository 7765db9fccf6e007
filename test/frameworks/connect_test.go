package frameworks_test

import (
	"context"
	"database/sql"
	"errors"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"connectrpc.com/connect"
	_ "github.com/ncruces/go-sqlite3/driver"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/idem/idem/idemhttp"
	"github.com/idem/idem/idemsql"
	"github.com/idem/idem/internal/testkit"
)

type text = wrapperspb.StringValue

// Each of these protocols answers a failed call with status 200.
func TestFailedConnectCallIsRolledBackAndRunsAgain(t *testing.T) {
	for name, protocol := range map[string]connect.ClientOption{
		"gRPC": connect.WithGRPC(), "gRPC-Web": connect.WithGRPCWeb(), "Connect": connect.WithClientOptions(),
	} {
		for _, code := range []connect.Code{connect.CodeInternal, connect.CodeUnavailable} {
			t.Run(name+"/"+code.String(), func(t *testing.T) { failsOnce(t, protocol, code) })
		}
	}
}

func failsOnce(t *testing.T, protocol connect.ClientOption, code connect.Code) {
	t.Helper()
	pool := testkit.Must(sql.Open("sqlite3", "file:"+filepath.Join(t.TempDir(), "app.db")))
	defer pool.Close()
	db := testkit.Must(idemsql.New(t.Context(), pool, idemsql.Options{}))
	defer func() { testkit.Check(db.Shutdown(t.Context())) }()
	testkit.Must(pool.ExecContext(t.Context(), "CREATE TABLE orders (n)"))

	var runs atomic.Int32
	order := connect.NewServerStreamHandler("/shop.Shop/Order", func(ctx context.Context, _ *connect.Request[text], stream *connect.ServerStream[text]) error {
		testkit.Check(db.Transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (1)")
			return err
		}))
		testkit.Check(stream.Send(wrapperspb.String("ordered")))
		if runs.Add(1) == 1 {
			return connect.NewError(code, errors.New("the mail server is down"))
		}
		return nil
	})
	server := httptest.NewUnstartedServer(testkit.Must(idemhttp.New(db.Engine(), idemhttp.Options{})).Wrap(order))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	client := connect.NewClient[text, text](server.Client(), server.URL+"/shop.Shop/Order", protocol)
	call := func() (header http.Header, err error) {
		request := connect.NewRequest(wrapperspb.String("tea"))
		request.Header().Set("Idempotency-Key", "k")
		stream := testkit.Must(client.CallServerStream(t.Context(), request))
		defer stream.Close()
		for stream.Receive() {
			header = stream.ResponseHeader()
		}
		return header, stream.Err()
	}
	if _, err := call(); connect.CodeOf(err) != code {
		t.Fatalf("the first call gave %v", err)
	}
	for _, replayed := range []string{"", "true"} {
		if header, err := call(); err != nil || header == nil || header.Get("Idempotent-Replayed") != replayed {
			t.Fatalf("a retry gave %v, with the header %v", err, header)
		}
	}
	var orders int
	testkit.Check(pool.QueryRowContext(t.Context(), "SELECT count(*) FROM orders").Scan(&orders))
	if orders != 1 || runs.Load() != 2 {
		t.Errorf("%d runs made %d orders", runs.Load(), orders)
	}
}
