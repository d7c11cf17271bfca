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

// Retrier gives a client's calls their keys, and retries them safely. Pass its
// [Retrier.DialOptions] to grpc.NewClient. The errors of every call keep their
// status, and also match dedup's refusals with errors.Is and *message.Error with
// errors.As. That is all that the zero value does.
//
// A guarded call is retried with the same key after IN_FLIGHT, STORE_UNAVAILABLE or
// a broken connection: a unary call always, a server stream until its first reply
// arrives, and any stream while it cannot be opened. To retry a stream after that,
// open it again with the same [Key].
type Retrier struct {
	// Guarded names the RPCs and services that the server deduplicates, as
	// [Server.Dedup] does. Each call of one gets a key, unless it has one.
	//
	// The retrier must take your word for it, since a lost answer says nothing of
	// the RPC. One that is named here and is not guarded can take effect twice.
	Guarded []string
	// Header is the metadata that carries the key, and must be the one that the server reads. The default is "idempotency-key".
	Header string
	// Patience is how long a call whose context has no deadline is retried. Keep it
	// shorter than the RPC's window, after which the key runs again. The default is 1 minute.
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

// withKey moves the key from the options to the metadata, and reports whether the call is guarded, and so safe to retry.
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
		return ctx, rest, guarded && !isBlank(outgoing[r.Header])
	}
	outgoing = outgoing.Copy()
	outgoing[r.Header] = keys
	return metadata.NewOutgoingContext(ctx, outgoing), rest, guarded && !isBlank(keys)
}

// isBlank finds a key that the server counts as none, so that an optional policy would run every try.
func isBlank(values []string) bool {
	key, err := dedup.ParseKey(values)
	return key == "" && err == nil
}

func (r Retrier) unary(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx, options, guarded := r.withKey(ctx, method, options)
	for pacer := retry.NewPacer(ctx, r.Patience); ; {
		var trailer metadata.MD
		err := clientErrorOf(invoke(ctx, method, request, response, conn, append(slices.Clip(options), grpc.Trailer(&trailer))...))
		if guarded && waitToRetry(ctx, pacer, err) {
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

// waitToRetry pauses before another try. It reports false at once if err is final, or if time has run out.
func waitToRetry(ctx context.Context, pacer *retry.Pacer, err error) bool {
	failure := message.Public(err)
	return isPassingFailure(failure) && pacer.Wait(ctx, failure.RetryAfter)
}

// isPassingFailure counts an Unavailable with no reason as gRPC's own word for a broken connection.
func isPassingFailure(failure *message.Error) bool {
	return failure != nil && (failure.Reason == refusal.InFlight || failure.Reason == refusal.StoreUnavailable ||
		(failure.Code == message.Unavailable && failure.Reason == ""))
}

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
