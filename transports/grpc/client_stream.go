package gulogrpc

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/gulobus/gulo/internal/retry"
)

func (r Retrier) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, streamer grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, options, guarded := r.withKey(ctx, method, options)
	pacer := retry.NewPacer(ctx, r.Patience)
	open := func() (grpc.ClientStream, error) {
		for {
			stream, err := streamer(ctx, desc, conn, method, options...)
			err = clientErrorOf(err)
			if !guarded || !waitToRetry(ctx, pacer, err) {
				return stream, err
			}
		}
	}
	stream, err := open()
	if err != nil {
		return nil, err
	}
	// To send many requests again, the retrier would have to keep them all.
	if !guarded || desc.ClientStreams {
		return clientStream{stream}, nil
	}
	return &retriedStream{
		current: stream, open: open, json: slices.ContainsFunc(options, selectsJSON),
		waitToRetry: func(err error) bool { return waitToRetry(ctx, pacer, err) },
	}, nil
}

func selectsJSON(option grpc.CallOption) bool {
	subtype, ok := option.(grpc.ContentSubtypeCallOption)
	return ok && subtype.ContentSubtype == jsonSubtype
}

// clientStream is a stream that is not retried.
type clientStream struct{ grpc.ClientStream }

func (s clientStream) RecvMsg(into any) error { return clientErrorOf(s.ClientStream.RecvMsg(into)) }

// retriedStream is a server stream that starts again after a passing failure, until
// a reply has arrived. After that, a second run would repeat replies that the caller has.
type retriedStream struct {
	open        func() (grpc.ClientStream, error)
	waitToRetry func(error) bool
	json        bool

	// mu guards the rest, since one goroutine may send while another receives.
	mu      sync.Mutex
	current grpc.ClientStream
	// request is a copy of the one request. It is nil if the stream cannot start again.
	request any
}

func (s *retriedStream) stream() grpc.ClientStream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *retriedStream) Header() (metadata.MD, error) { return s.stream().Header() }
func (s *retriedStream) Trailer() metadata.MD         { return s.stream().Trailer() }
func (s *retriedStream) CloseSend() error             { return s.stream().CloseSend() }
func (s *retriedStream) Context() context.Context     { return s.stream().Context() }

func (s *retriedStream) SendMsg(request any) error {
	copied := s.copyOf(request)
	s.mu.Lock()
	s.request = copied
	stream := s.current
	s.mu.Unlock()
	return stream.SendMsg(request)
}

// copyOf keeps the request from a caller that goes on to change it. It returns nil for a codec that it does not know.
func (s *retriedStream) copyOf(request any) any {
	if s.json {
		body, err := json.Marshal(request)
		if err != nil {
			return nil // sending fails too, and says why
		}
		return json.RawMessage(body)
	}
	if msg, ok := request.(proto.Message); ok {
		return proto.Clone(msg)
	}
	return nil
}

func (s *retriedStream) takeRequest() any {
	s.mu.Lock()
	defer s.mu.Unlock()
	request := s.request
	s.request = nil
	return request
}

func (s *retriedStream) RecvMsg(into any) error {
	err := clientErrorOf(s.stream().RecvMsg(into))
	for request := s.takeRequest(); request != nil && s.waitToRetry(err); {
		err = s.startAgain(request)
		if err != nil {
			return err
		}
		err = clientErrorOf(s.stream().RecvMsg(into))
	}
	return err
}

func (s *retriedStream) startAgain(request any) error {
	stream, err := s.open()
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.current = stream
	s.mu.Unlock()
	err = stream.SendMsg(request)
	if err != nil && !errors.Is(err, io.EOF) { // after EOF, RecvMsg says what happened
		return clientErrorOf(err)
	}
	return stream.CloseSend()
}
