package gulogrpc

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/refusal"
	"github.com/gulobus/gulo/internal/retry"
	"github.com/gulobus/gulo/message"
)

// Retrier gives a client's calls their keys, and retries them safely. The errors
// of every call keep their status, and also match dedup's refusals with
// errors.Is and *message.Error with errors.As.
type Retrier struct {
	// Guarded names the RPCs and services that the server deduplicates, as
	// [Server.Dedup] does. Each call of one gets a key, unless it has one. A unary
	// call is then retried with that key after IN_FLIGHT, STORE_UNAVAILABLE or a
	// broken connection. To retry a stream, open it again with the same [Key].
	Guarded []string
	// Header is the metadata that carries the key. The default is "idempotency-key".
	Header string
	// Patience is how long a call whose context has no deadline is retried. The default is 1 minute.
	Patience time.Duration
}

// DialOptions returns the arguments for grpc.NewClient: the user's own, and then the interceptors.
func (r Retrier) DialOptions(own ...grpc.DialOption) []grpc.DialOption {
	r.Guarded, r.Header = slices.Clone(r.Guarded), strings.ToLower(cmp.Or(r.Header, dedup.DefaultHeader))
	return append(slices.Clone(own), grpc.WithChainUnaryInterceptor(r.unary), grpc.WithChainStreamInterceptor(r.stream))
}

type (
	// Credentials are the one way for a call option to add metadata without an interceptor.
	keyOption      struct{ grpc.PerRPCCredsCallOption }
	keyCredentials string
	replayedOption struct {
		grpc.EmptyCallOption
		replayed *bool
	}
)

func (k keyCredentials) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{dedup.DefaultHeader: string(k)}, nil
}

func (keyCredentials) RequireTransportSecurity() bool { return false }

// Key gives a call its key, which must be printable ASCII. Use one that outlives
// the process where the caller itself may be run again. Without a [Retrier], it
// travels as "idempotency-key", and cannot be combined with the call option grpc.PerRPCCredentials.
func Key(key string) grpc.CallOption {
	return keyOption{grpc.PerRPCCredsCallOption{Creds: keyCredentials(key)}}
}

// Replayed sets *replayed to whether a call through a [Retrier] got a stored reply.
func Replayed(replayed *bool) grpc.CallOption { return replayedOption{replayed: replayed} }

// withKey moves the key from the options to the metadata, and reports whether the method is guarded.
func (r Retrier) withKey(ctx context.Context, method string, options []grpc.CallOption) (_ context.Context, rest []grpc.CallOption, guarded bool) {
	service, _ := splitName(method)
	guarded = slices.Contains(r.Guarded, method) || slices.Contains(r.Guarded, service)
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	var keys []string
	if guarded && len(outgoing[r.Header]) == 0 {
		keys = []string{rand.Text()}
	}
	for _, option := range options {
		if given, ok := option.(keyOption); ok {
			keys = []string{string(given.Creds.(keyCredentials))}
		} else {
			rest = append(rest, option)
		}
	}
	if keys == nil {
		return ctx, rest, guarded
	}
	outgoing = outgoing.Copy()
	outgoing[r.Header] = keys
	return metadata.NewOutgoingContext(ctx, outgoing), rest, guarded
}

func (r Retrier) unary(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx, options, guarded := r.withKey(ctx, method, options)
	for pacer := retry.NewPacer(ctx, r.Patience); ; {
		var trailer metadata.MD
		err := clientErrorOf(invoke(ctx, method, request, response, conn, append(slices.Clip(options), grpc.Trailer(&trailer))...))
		if failure := message.Public(err); guarded && mayPass(failure) && pacer.Wait(ctx, failure.RetryAfter) {
			continue
		}
		for _, option := range options {
			if tell, ok := option.(replayedOption); ok {
				*tell.replayed = slices.Contains(trailer[replayedTrailer], "true")
			}
		}
		return err
	}
}

// mayPass counts an Unavailable with no reason as gRPC's own word for a broken connection.
func mayPass(failure *message.Error) bool {
	return failure != nil && (failure.Reason == refusal.InFlight || failure.Reason == refusal.StoreUnavailable ||
		(failure.Code == message.Unavailable && failure.Reason == ""))
}

func (r Retrier) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	ctx, options, _ = r.withKey(ctx, method, options)
	stream, err := open(ctx, desc, conn, method, options...)
	if err != nil {
		return nil, clientErrorOf(err)
	}
	return clientStream{stream}, nil
}

type clientStream struct{ grpc.ClientStream }

func (s clientStream) RecvMsg(into any) error { return clientErrorOf(s.ClientStream.RecvMsg(into)) }

// clientError is a status that is also a *message.Error.
type clientError struct {
	error
	coded *message.Error
}

func (e clientError) GRPCStatus() *status.Status { return statusIn(e.error) }
func (e clientError) Unwrap() []error            { return []error{e.error, e.coded} }

func clientErrorOf(err error) error {
	if status.Code(err) == codes.OK || errors.Is(err, io.EOF) || statusIn(err) == nil {
		return err
	}
	return clientError{err, fromStatus(statusIn(err), nil)}
}
