package systems

import (
	"context"
	"errors"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bench/internal/measure"
	"github.com/gulobus/gulo/bench/internal/rig"
	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

const (
	keyMetadata = "idempotency-key"
	loopback    = "127.0.0.1:0"
)

// GuloGRPC is a proto-first RPC in front of an Idempotent handler.
func GuloGRPC(ctx context.Context, r *rig.Round) (measure.Service, error) {
	b, err := onPostgres(ctx, r, bus.Options{})
	if err != nil {
		return measure.Service{}, err
	}
	server := gulogrpc.NewServer(b, gulogrpc.Options{Addr: loopback, Anonymous: true})
	server.Register(gulogrpc.ProtoFirst(&testv1.Echo_ServiceDesc, gulogrpc.Omit(testv1.Echo_ServerStream_FullMethodName),
		gulogrpc.Omit(testv1.Echo_ClientStream_FullMethodName), gulogrpc.Omit(testv1.Echo_BidiStream_FullMethodName)))
	err = start(ctx, r, b, handlers.Request(func(_ context.Context, n *testv1.Note) (*testv1.Receipt, error) {
		return &testv1.Receipt{Text: r.Handle(n.GetText())}, nil
	}, handlers.Dedup(dedup.Idempotent())))
	if err != nil {
		return measure.Service{}, err
	}
	call, err := grpcClient(r, server.Addr())
	return measure.Service{Call: call, Stored: r.DB.Counter(countClaims)}, err
}

// BehindGRPC puts a peer behind the same RPC, on a bare grpc-go server.
func BehindGRPC(open measure.OpenService) measure.OpenService {
	return func(ctx context.Context, r *rig.Round) (measure.Service, error) {
		service, err := open(ctx, r)
		if err != nil {
			return service, err
		}
		listener, err := net.Listen("tcp", loopback)
		if err != nil {
			return service, err
		}
		server := grpc.NewServer(grpc.NumStreamWorkers(128)) // as Gulo's has
		testv1.RegisterEchoServer(server, peerServer{call: service.Call})
		go func() { _ = server.Serve(listener) }() // its failure fails the calls
		r.DeferStop(server.Stop)
		service.Call, err = grpcClient(r, listener.Addr())
		return service, err
	}
}

type peerServer struct {
	testv1.UnimplementedEchoServer
	call measure.Call
}

func (p peerServer) Unary(ctx context.Context, n *testv1.Note) (*testv1.Receipt, error) {
	reply, err := p.call(ctx, metadata.ValueFromIncomingContext(ctx, keyMetadata)[0], n.GetText())
	if errors.Is(err, measure.ErrRefused) {
		err = status.Error(codes.AlreadyExists, err.Error())
	}
	return &testv1.Receipt{Text: reply}, err
}

func grpcClient(r *rig.Round, addr net.Addr) (measure.Call, error) {
	conn, err := grpc.NewClient(addr.String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	r.DeferClose(conn.Close)
	client := testv1.NewEchoClient(conn)
	return func(ctx context.Context, key, text string) (string, error) {
		reply, err := client.Unary(metadata.AppendToOutgoingContext(ctx, keyMetadata, key), &testv1.Note{Text: text})
		if status.Code(err) == codes.AlreadyExists {
			err = measure.ErrRefused
		}
		return reply.GetText(), err
	}, nil
}
