package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/message"
	"github.com/gulobus/gulo/test/chaos/shop"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
	gulonats "github.com/gulobus/gulo/transports/nats"
)

// A door is one way to reach the shop.
type door string

const (
	overHTTP    door = "HTTP"
	overGRPC    door = "gRPC"
	overRequest door = "NATS request"
	overStream  door = "JetStream"
)

var allDoors = []door{overHTTP, overGRPC, overRequest, overStream}

// answer is a success. A stream's has no receipt.
type answer struct {
	receipt  string
	replayed bool
}

// client makes single attempts, and never retries.
type client struct {
	http   *http.Client
	rpcs   map[string]*grpc.ClientConn // by the instance's address
	conn   *nats.Conn
	stream jetstream.JetStream
	remote *bus.Bus
}

func connect(ctx context.Context, natsURL string) (*client, error) {
	conn, err := nats.Connect(natsURL, shop.Reconnecting()...)
	if err != nil {
		return nil, err
	}
	c := &client{
		http: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 256}},
		rpcs: map[string]*grpc.ClientConn{}, conn: conn, remote: bus.New(bus.Options{}),
	}
	gulonats.New(c.remote, gulonats.Options{Conn: conn},
		gulonats.Remote[shop.Replayed](shop.Subject[shop.Replayed]()),
		gulonats.Remote[shop.Refused](shop.Subject[shop.Refused]()),
		gulonats.Remote[shop.Unrepeatable](shop.Subject[shop.Unrepeatable]()),
		gulonats.Remote[shop.Deferring](shop.Subject[shop.Deferring]()),
		gulonats.Remote[shop.ByGORM](shop.Subject[shop.ByGORM]()),
	)
	c.stream, err = jetstream.New(conn)
	if err == nil {
		err = c.remote.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

// learn lets calls name the instance. No call may be running.
func (c *client) learn(addr string) (err error) {
	c.rpcs[addr], err = grpc.NewClient("passthrough:///"+shop.GRPCAddr(addr), gulogrpc.Retrier{}.DialOptions(
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1, MaxDelay: 50 * time.Millisecond},
			MinConnectTimeout: 20 * time.Second,
		}),
	)...)
	return err
}

func (c *client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := c.remote.Stop(ctx)
	for _, conn := range c.rpcs {
		err = errors.Join(err, conn.Close())
	}
	c.conn.Close()
	c.http.CloseIdleConnections()
	return err
}

// call places an order as an M. Over NATS the server picks the instance, and addr is ignored.
func call[M shop.Orderly](ctx context.Context, c *client, through door, addr string, order shop.Order) (got answer, err error) {
	var receipt shop.Receipt
	switch through {
	case overHTTP:
		return c.post(ctx, "http://"+addr+shop.Path[M](), order)
	case overGRPC:
		receipt, err = shop.RPC[M]().Call(ctx, c.rpcs[addr], M(order), gulogrpc.Key(order.Key), gulogrpc.Replayed(&got.replayed))
	case overRequest:
		receipt, err = bus.Invoke[shop.Receipt](ctx, c.remote, M(order), bus.Key(order.Key), bus.Replayed(&got.replayed))
	case overStream:
		err = c.publish(ctx, M{}.MessageName(), order, nats.Header{})
	}
	got.receipt = receipt.ID
	return got, err
}

func (c *client) publish(ctx context.Context, name string, order shop.Order, header nats.Header) error {
	body, _ := json.Marshal(order) // strings and numbers always encode
	header.Set("Gulo-Name", name)
	header.Set(dedup.DefaultHeader, order.Key)
	_, err := c.stream.PublishMsg(ctx, &nats.Msg{Subject: shop.OrderSubject, Header: header, Data: body})
	return err
}

func (c *client) post(ctx context.Context, url string, order shop.Order) (answer, error) {
	body, _ := json.Marshal(order) // strings and numbers always encode
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set(dedup.DefaultHeader, order.Key)
	response, err := c.http.Do(request)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(response.Body)
	if err != nil {
		return answer{}, err
	}
	var reply struct{ ID, Reason, Detail string }
	if err := json.Unmarshal(body, &reply); err != nil {
		return answer{}, message.Errorf(message.DataLoss, "the answer %q is not JSON", body)
	}
	if response.StatusCode == http.StatusOK {
		return answer{reply.ID, response.Header.Get("Idempotent-Replayed") == "true"}, nil
	}
	code := message.InvalidArgument
	if response.StatusCode == http.StatusConflict || response.StatusCode >= 499 {
		code = message.Unavailable
	}
	return answer{}, &message.Error{Code: code, Reason: reply.Reason, Text: reply.Detail}
}

// holdPool returns once the instance has no connection left for handlers, which lasts until release is called.
func (c *client) holdPool(ctx context.Context, addr string) (release func() error, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+shop.HoldPoolPath, nil)
	if err != nil {
		return nil, err
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		return nil, errors.Join(errors.New("the pool could not be held: "+response.Status), response.Body.Close())
	}
	return response.Body.Close, nil
}
