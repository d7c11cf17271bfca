package gulogrpc

import (
	"cmp"
	"context"
	"reflect"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/observe"
)

const (
	replayedTrailer = "idempotent-replayed"
	pushbackTrailer = "grpc-retry-pushback-ms"
)

// signature is an RPC's name and shape, and the pointer types of its messages
// on the wire. Those are nil for a hand-written RPC with no protobuf descriptor.
type signature struct {
	name              string
	shape             handler.Shape
	request, response reflect.Type
}

func (s signature) service() string {
	service, _ := splitName(s.name)
	return service
}

func (s signature) sendsStream() bool {
	return s.shape == handler.ServerStream || s.shape == handler.BidiStream
}

// splitName takes "/service/method" apart.
func splitName(fullMethod string) (service, method string) {
	service, method, _ = strings.Cut(strings.TrimPrefix(fullMethod, "/"), "/")
	return service, method
}

func shapeOf(clientStreams, serverStreams bool) handler.Shape {
	switch {
	case clientStreams && serverStreams:
		return handler.BidiStream
	case clientStreams:
		return handler.ClientStream
	case serverStreams:
		return handler.ServerStream
	default:
		return handler.Unary
	}
}

// method is what every style of RPC shares: its caller, its claim and its errors.
type method struct {
	signature
	options  *InterceptorOptions
	observer *observe.Observer

	edge *forward.Edge
	// header carries the key, and is in lower case.
	header string
	// fingerprint is set if the RPC's own policy replays.
	fingerprint fingerprint.Func
}

func newMethod(s signature, options *InterceptorOptions, observer *observe.Observer, header string) *method {
	return &method{
		signature: s, options: options, observer: observer, header: strings.ToLower(cmp.Or(header, options.Header, dedup.DefaultHeader)),
		edge: &forward.Edge{Name: s.name, Log: observer.Log, WireError: statusAsError, MapError: options.MapError},
	}
}

// serve is the outside of every call. It authenticates the caller, runs call, and words the outcome as a status.
func (m *method) serve(ctx context.Context, call func(context.Context) error) error {
	ctx, span := m.startSpan(ctx)
	err := m.edge.Serve(ctx, requestOf(ctx), m.options.Caller, call)
	answer := m.answer(ctx, err)
	endSpan(span, err, answer)
	return answer
}

// bound returns the steps that the RPC's own policy needs. A replay is put in *response.
func (m *method) bound(ctx context.Context, request any, response *any) forward.Request {
	return forward.Request{
		Key:         func(header string) (string, error) { return keyIn(ctx, header) },
		Fingerprint: func() ([32]byte, error) { return m.fingerprint(request) },
		Replay: func(stored []byte) (err error) {
			*response, err = decodeStored(stored, m.response)
			return err
		},
	}
}

// stored returns what the RPC's claim keeps of a response. That is nil if it
// cannot be encoded: the work has succeeded, so its claim must complete all the same.
func (m *method) stored(ctx context.Context, response any) []byte {
	if m.fingerprint == nil {
		return nil
	}
	encoded, err := encodeStored(response)
	if err != nil {
		m.observer.Log.WarnContext(ctx, "a reply could not be encoded, so repeats will not get it", "operation", m.name, "error", err)
	}
	return encoded
}

func keyIn(ctx context.Context, header string) (string, error) {
	return dedup.ParseKey(metadata.ValueFromIncomingContext(ctx, header))
}

func markReplayed(ctx context.Context) {
	_ = grpc.SetTrailer(ctx, metadata.MD{replayedTrailer: {"true"}}) // fails only if the caller has gone
}
