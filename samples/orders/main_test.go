package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/testenv"
	ordersv1 "github.com/gulobus/gulo/samples/orders/api/orders/v1"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

// TestMain lets the test binary stand in for the built sample.
func TestMain(m *testing.M) {
	if os.Getenv("ORDERS_TEST_RUN_MAIN") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

type instance struct {
	t       *testing.T
	process *exec.Cmd
	url     string
	ordersv1.OrderServiceClient
}

var servingLine = regexp.MustCompile(`http=(\S+) grpc=(\S+)`)

func launch(t *testing.T, flags ...string) *instance {
	t.Helper()
	process := exec.CommandContext(t.Context(), os.Args[0], append(flags, "-http", "127.0.0.1:0", "-grpc", "127.0.0.1:0")...)
	process.Env = append(os.Environ(), "ORDERS_TEST_RUN_MAIN=1", "TMPDIR="+t.TempDir())
	log, err := process.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, process.Start())
	t.Cleanup(func() { _ = process.Wait() })

	for lines := bufio.NewScanner(log); lines.Scan(); t.Log(lines.Text()) {
		if found := servingLine.FindStringSubmatch(lines.Text()); found != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			conn, err := grpc.NewClient(found[2], gulogrpc.Retrier{}.DialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()))...)
			require.NoError(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			return &instance{t, process, "http://" + found[1], ordersv1.NewOrderServiceClient(conn)}
		}
	}
	require.FailNow(t, "the sample did not start")
	return nil
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (in *instance) do(method, path, caller, key, body string) answer {
	request, _ := http.NewRequestWithContext(in.t.Context(), method, in.url+path, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+caller)
	request.Header.Set("Idempotency-Key", key)
	response, err := http.DefaultClient.Do(request)
	if !assert.NoError(in.t, err) {
		return answer{}
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header, string(text)}
}

// settled returns a product's orders once there are enough of them, and each has its receipt.
func (in *instance) settled(sku string, atLeast int) []Order {
	var list OrderList
	require.Eventually(in.t, func() bool {
		body := in.do("GET", "/orders?sku="+sku, "", "", "").body
		return json.Unmarshal([]byte(body), &list) == nil && len(list.Orders) >= atLeast && !strings.Contains(body, `"receipts":0`)
	}, time.Minute, 20*time.Millisecond)
	for _, order := range list.Orders {
		assert.EqualValues(in.t, 1, order.Receipts)
	}
	return list.Orders
}

func TestTwoInstancesAndARestartGiveEachRequestOneEffect(t *testing.T) {
	for name, database := range map[string]func(*testing.T) string{
		"sqlite":   func(t *testing.T) string { return filepath.Join(t.TempDir(), "orders.db") },
		"postgres": func(t *testing.T) string { return testenv.PostgresDatabase(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := natsserver.New(natsserver.Options{Listen: true})
			require.NoError(t, broker.Start(t.Context()))
			t.Cleanup(func() { _ = broker.Stop(context.Background()) })
			flags := []string{"-database", database(t), "-payment-delay", "20ms"}
			a, b := launch(t, append(flags, "-nats", broker.URL())...), launch(t, append(flags, "-nats", broker.URL())...)

			placed := ordersOverHTTP(t, a, b)
			refundsAcrossTransports(t, a, b)
			ordersOverGRPC(t, a, b)
			importsOverNATS(t, a, broker.URL())
			assert.Contains(t, a.do("GET", "/metrics", "", "", "").body, "gulo_claims_total")
			assert.Equal(t, 2, strings.Count(a.do("GET", "/openapi.json", "", "", "").body, `"name":"Idempotency-Key"`))

			require.NoError(t, a.process.Process.Signal(syscall.SIGTERM))
			require.NoError(t, a.process.Wait())
			a = launch(t, flags...)
			assert.Equal(t, http.StatusOK, a.do("GET", "/readyz", "", "", "").status)
			assert.Equal(t, placed, a.do("POST", "/orders", "ann", "k", `{"sku":"tea","quantity":2}`).body)
		})
	}
}

func ordersOverHTTP(t *testing.T, a, b *instance) (placed string) {
	const order = `{"sku":"tea","quantity":2}`
	assert.Equal(t, http.StatusNotFound, a.do("POST", "/orders", "ann", "k", order).status)
	for _, sku := range []string{"tea", "jam", "oil"} {
		assert.Equal(t, http.StatusUnauthorized, a.do("PUT", "/products/"+sku, "", "", `{}`).status)
		assert.Equal(t, http.StatusNoContent, a.do("PUT", "/products/"+sku, "ann", "", `{}`).status)
	}
	var calls sync.WaitGroup
	for i := range 50 {
		calls.Go(func() {
			got := []*instance{a, b}[i%2].do("POST", "/orders", "ann", "k", order)
			assert.True(t, got.status == http.StatusCreated || strings.Contains(got.body, "IN_FLIGHT"), got.body)
		})
	}
	calls.Wait()

	replay, orders := b.do("POST", "/orders", "ann", "k", `{"quantity": 2, "sku": "tea"}`), a.settled("tea", 1)
	require.Len(t, orders, 1)
	assert.Equal(t, http.StatusCreated, replay.status)
	assert.Equal(t, "true", replay.header.Get("Idempotent-Replayed"))
	assert.Equal(t, "/orders/"+orders[0].ID, replay.header.Get("Location"))
	assert.Equal(t, http.StatusUnauthorized, a.do("POST", "/orders", "", "k", order).status)
	assert.NotEqual(t, replay.body, a.do("POST", "/orders", "bob", "k", order).body)
	return replay.body
}

func asAnn(t *testing.T) context.Context {
	return metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer ann")
}

func refundsAcrossTransports(t *testing.T, a, b *instance) {
	id := a.settled("tea", 1)[0].ID
	first := a.do("POST", "/orders/"+id+"/refunds", "ann", "r", `{"amount":5}`)
	assert.Equal(t, http.StatusCreated, first.status)
	assert.Equal(t, http.StatusUnprocessableEntity, b.do("POST", "/orders/"+id+"/refunds", "ann", "r", `{"amount":6}`).status)

	var replayed bool
	again, err := b.RefundOrder(asAnn(t), &ordersv1.RefundOrderRequest{OrderId: id, Amount: 5}, gulogrpc.Key("r"), gulogrpc.Replayed(&replayed))
	require.NoError(t, err)
	assert.True(t, replayed)
	assert.Contains(t, first.body, again.GetId())
	order, err := a.GetOrder(t.Context(), &ordersv1.GetOrderRequest{Id: id})
	require.NoError(t, err)
	assert.EqualValues(t, 5, order.GetRefunded())
}

func ordersOverGRPC(t *testing.T, a, b *instance) {
	jam := &ordersv1.CreateOrderRequest{Sku: "jam", Quantity: 1}
	_, err := a.CreateOrder(t.Context(), jam, gulogrpc.Key("c"))
	assert.Equal(t, codes.Unauthenticated, status.Code(err))
	_, err = a.CreateOrder(asAnn(t), jam, gulogrpc.Key("c"))
	require.NoError(t, err)
	_, err = b.CreateOrder(asAnn(t), jam, gulogrpc.Key("c"))
	require.ErrorIs(t, err, dedup.ErrDuplicate)

	importAll := func(in *instance, orders ...*ordersv1.CreateOrderRequest) (int32, error) {
		stream, err := in.ImportOrders(asAnn(t), gulogrpc.Key("i"))
		require.NoError(t, err)
		for _, order := range orders {
			_ = stream.Send(order) // CloseAndRecv says why it failed
		}
		response, err := stream.CloseAndRecv()
		return response.GetCount(), err
	}
	_, err = importAll(a, jam, jam, &ordersv1.CreateOrderRequest{Sku: "unknown", Quantity: 1})
	assert.Equal(t, codes.NotFound, status.Code(err))
	count, err := importAll(b, jam, jam, jam)
	require.NoError(t, err)
	assert.EqualValues(t, 3, count)
	_, err = importAll(a, jam)
	require.ErrorIs(t, err, dedup.ErrDuplicate)
	assert.Len(t, a.settled("jam", 4), 4)
}

func importsOverNATS(t *testing.T, a *instance, url string) {
	conn, err := nats.Connect(url)
	require.NoError(t, err)
	defer conn.Close()
	for i, key := range []string{"n1", "n1", "n1", "n2"} {
		_, err := conn.RequestMsg(&nats.Msg{Subject: "orders.import", Header: nats.Header{"Idempotency-Key": {key}}, Data: []byte(`{"sku":"oil","quantity":1}`)}, time.Minute)
		require.NoError(t, err)
		assert.Len(t, a.settled("oil", 1+i/3), 1+i/3)
	}
}
