package gulogrpc_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	reflectionv1 "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	testv1 "github.com/gulobus/gulo/internal/testkit/testproto/v1"
	"github.com/gulobus/gulo/message"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func TestStartUpNamesEveryMisplacedPolicy(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			_, err := style.serve(t, testbus.New(t, bus.Options{}), nil, policies{
				"/" + echoService + "/Misspelt": dedup.Deduplicated(),
				"no.Such":                       dedup.Deduplicated(),
				string(bidiStream):              dedup.Idempotent(),
				string(unary):                   dedup.Deduplicated(dedup.KeyFrom(note.GetText)),
			})
			require.Error(t, err)
			for _, want := range []string{"Misspelt: .*no such RPC", "no.Such: .*no such RPC", "BidiStream: .*cannot be replayed", "Unary: .*handlers.Dedup"} {
				assert.Regexp(t, want, err.Error())
			}
		})
	}
}

func TestStartUpNeedsHandlersAndCallers(t *testing.T) {
	_, err := serve(t, testbus.New(t, bus.Options{}), gulogrpc.Options{}, policies{string(unary): dedup.Idempotent()},
		gulogrpc.ProtoFirst(&testv1.Echo_ServiceDesc, gulogrpc.Omit(string(bidiStream))))
	require.ErrorContains(t, err, "set the option Caller")
	assert.Regexp(t, "ClientStream: .*handler", err.Error())
	assert.NotContains(t, err.Error(), "BidiStream")
}

func TestInterceptorsThatWereNotCheckedRefuseEveryCall(t *testing.T) {
	guards := gulogrpc.NewInterceptors(nil, gulogrpc.InterceptorOptions{Telemetry: testbus.Quiet})
	require.ErrorContains(t, guards.Check(grpc.NewServer()), "built without the interceptors")
	server := grpc.NewServer(guards.ServerOptions()...)
	testv1.RegisterEchoServer(server, handWritten{})
	e := echo{conn: dial(t, listen(t, server), gulogrpc.Retrier{})}
	for _, shape := range shapes {
		_, err := e.call(t.Context(), shape, "ok")
		assert.ErrorContains(t, err, "call gulogrpc.Interceptors.Check")
	}
}

func TestOneErrorTableServesEveryShape(t *testing.T) {
	errSoldOut := errors.New("sold out")
	failures := map[string]error{
		"coded":  &message.Error{Code: message.InvalidArgument, Reason: "BAD_SKU", Text: "bad \xff sku", Violations: []message.Violation{{Field: "sku", Text: "unknown"}}},
		"mapped": fmt.Errorf("secret: %w", errSoldOut),
		"status": fmt.Errorf("secret: %w", status.Error(codes.OutOfRange, "own words")),
	}
	b := testbus.New(t, bus.Options{})
	b.Register(handlersOf[*testv1.Note](func(_ context.Context, step string) (string, error) { return "", failures[step] }, receipt)...)
	addr, err := serve(t, b, gulogrpc.Options{MaxBodyBytes: 100, MapError: func(err error) *message.Error {
		if errors.Is(err, errSoldOut) {
			return message.Errorf(message.FailedPrecondition, "none left")
		}
		return nil
	}}, nil, gulogrpc.ProtoFirst(&testv1.Echo_ServiceDesc))
	require.NoError(t, err)
	e := echo{conn: dial(t, addr, gulogrpc.Retrier{})}

	for _, shape := range shapes {
		answer := func(step string) *status.Status {
			_, err := e.call(t.Context(), shape, step)
			return status.Convert(err)
		}
		details := answer("coded").Details()
		require.Len(t, details, 2)
		assert.Equal(t, "BAD_SKU", details[0].(*errdetails.ErrorInfo).GetReason())
		assert.Equal(t, echoService, details[0].(*errdetails.ErrorInfo).GetDomain())
		assert.Equal(t, "sku", details[1].(*errdetails.BadRequest).GetFieldViolations()[0].GetField())
		assert.Equal(t, "rpc error: code = FailedPrecondition desc = none left", answer("mapped").String())
		assert.Equal(t, "rpc error: code = OutOfRange desc = own words", answer("status").String())
		assert.Equal(t, codes.ResourceExhausted, answer(strings.Repeat("x", 200)).Code())
	}
}

func TestHealthAndReflectionOverTLS(t *testing.T) {
	issuer := httptest.NewTLSServer(nil)
	issuer.Close()
	store, proxy := testbus.Postgres(t)
	b := testbus.New(t, bus.Options{Store: store, ShutdownDelay: time.Second})
	addr, err := serve(t, b, gulogrpc.Options{TLS: &tls.Config{Certificates: issuer.TLS.Certificates}}, nil,
		gulogrpc.HandWritten(&testv1.Echo_ServiceDesc, handWritten{}))
	require.NoError(t, err)
	conn, err := grpc.NewClient(addr, grpc.WithTransportCredentials(credentials.NewTLS(issuer.Client().Transport.(*http.Transport).TLSClientConfig)))
	require.NoError(t, err)
	defer conn.Close()

	services, err := reflectionv1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, services.Send(&reflectionv1.ServerReflectionRequest{MessageRequest: &reflectionv1.ServerReflectionRequest_ListServices{}}))
	listed, err := services.Recv()
	require.NoError(t, errors.Join(err, services.CloseSend()))
	assert.Contains(t, listed.String(), echoService)

	health := healthv1.NewHealthClient(conn)
	serving := func(name string) bool {
		response, err := health.Check(t.Context(), &healthv1.HealthCheckRequest{Service: name})
		require.NoError(t, err)
		return response.GetStatus() == healthv1.HealthCheckResponse_SERVING
	}
	assert.True(t, serving(""))
	proxy.Refuse()
	proxy.Cut()
	assert.False(t, serving("readiness"))
	assert.True(t, serving("liveness"))
	proxy.Resume()
	testbus.Eventually(t, "ready again", func() bool { return serving(echoService) })

	watch, err := health.Watch(t.Context(), &healthv1.HealthCheckRequest{})
	require.NoError(t, err)
	_, err = watch.Recv()
	require.NoError(t, err)
	require.NoError(t, b.Stop(t.Context()))
	last, err := watch.Recv()
	require.NoError(t, err)
	assert.Equal(t, healthv1.HealthCheckResponse_NOT_SERVING, last.GetStatus())
}
