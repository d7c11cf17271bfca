package system

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/message"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulohttp "github.com/gulobus/gulo/transports/http"
	"github.com/gulobus/gulo/transports/nats/natsserver"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type pay struct {
	Amount int64             `json:"amount"`
	Card   string            `json:"card,omitempty"`
	Notes  map[string]string `json:"notes,omitempty"`
}

func (pay) MessageName() string { return "payments.pay" }

type paid pay

func (paid) MessageName() string { return "payments.paid" }

const payRPC gulogrpc.Unary[pay, string] = "/shop.Payments/Pay"

var ann = message.Caller{ID: "ann", Tenant: "acme"}

func startNATS(t *testing.T) (url string) {
	server := natsserver.New(natsserver.Options{Listen: true})
	require.NoError(t, server.Start(t.Context()))
	t.Cleanup(func() { assert.NoError(t, server.Stop(context.Background())) })
	return server.URL()
}

// client calls a bus over HTTP and gRPC, as ann.
type client struct {
	t    *testing.T
	url  string
	conn *grpc.ClientConn
}

func serve(t *testing.T, b *bus.Bus, register func(*gulohttp.Server, *gulogrpc.Server)) client {
	web := gulohttp.NewServer(b, gulohttp.Options{Addr: "127.0.0.1:0", Caller: func(*http.Request) (message.Caller, error) { return ann, nil }})
	rpc := gulogrpc.NewServer(b, gulogrpc.Options{Addr: "127.0.0.1:0", Caller: func(context.Context) (message.Caller, error) { return ann, nil }})
	register(web, rpc)
	require.NoError(t, b.Start(t.Context()))
	conn, err := grpc.NewClient(rpc.Addr().String(), gulogrpc.Retrier{}.DialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return client{t, "http://" + web.Addr().String(), conn}
}

type answer struct {
	status         int
	location, body string
}

func (c client) post(path, key, contentType, body string, headers ...string) answer {
	got, err := c.tryPost(path, key, contentType, body, headers...)
	require.NoError(c.t, err)
	return got
}

func (c client) tryPost(path, key, contentType, body string, headers ...string) (answer, error) {
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodPost, c.url+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	request.Header, request.Close = http.Header{"Idempotency-Key": {key}, "Content-Type": {contentType}}, true
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return answer{response.StatusCode, response.Header.Get("Location"), strings.TrimSpace(string(text))}, err
}
