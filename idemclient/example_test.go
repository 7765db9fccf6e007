package idemclient_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"

	"github.com/idem/idem/idemclient"
)

func Example() {
	var keys sync.Map
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, again := keys.LoadOrStore(r.Header.Get("Idempotency-Key"), true); !again {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	defer server.Close()
	fmt.Println(order(context.Background(), server.URL))
	// Output:
	// 200 OK
	// <nil>
}

func order(ctx context.Context, url string) error {
	client := idemclient.New()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(`{"sku":"tea"}`))
	if err != nil {
		return err
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	fmt.Println(response.Status)
	return response.Body.Close()
}
