package gulogrpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/port"
)

// The names to ask the health service for. The empty name, and that of any registered service, also mean readiness.
const (
	liveness  = "liveness"
	readiness = "readiness"
)

const (
	// A watch looks often at whether the bus is stopping, and seldom at its stores.
	watchInterval = 100 * time.Millisecond
	probeInterval = 2 * time.Second
)

// health answers grpc.health.v1 from the bus's health.
type health struct {
	healthv1.UnimplementedHealthServer
	bus      *bus.Bus
	services map[string]*boundService
	stopping <-chan struct{}
}

func (h *health) status(ctx context.Context, name string) healthv1.HealthCheckResponse_ServingStatus {
	switch {
	case name == liveness: // a server that answers is live, and need not wait for a store to say so
		return healthv1.HealthCheckResponse_SERVING
	case name != "" && name != readiness && h.services[name] == nil:
		return healthv1.HealthCheckResponse_SERVICE_UNKNOWN
	case h.bus.Health(ctx).Ready:
		return healthv1.HealthCheckResponse_SERVING
	default:
		return healthv1.HealthCheckResponse_NOT_SERVING
	}
}

func (h *health) Check(ctx context.Context, request *healthv1.HealthCheckRequest) (*healthv1.HealthCheckResponse, error) {
	serving := h.status(ctx, request.GetService())
	if serving == healthv1.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, status.Errorf(codes.NotFound, "unknown service: ask for %q, %q or a registered service", liveness, readiness)
	}
	return &healthv1.HealthCheckResponse{Status: serving}, nil
}

func (h *health) List(ctx context.Context, _ *healthv1.HealthListRequest) (*healthv1.HealthListResponse, error) {
	ready := &healthv1.HealthCheckResponse{Status: h.status(ctx, readiness)}
	statuses := map[string]*healthv1.HealthCheckResponse{"": ready, readiness: ready, liveness: {Status: h.status(ctx, liveness)}}
	for name := range h.services {
		statuses[name] = ready
	}
	return &healthv1.HealthListResponse{Statuses: statuses}, nil
}

// Watch ends when the server stops, which would otherwise wait for it.
func (h *health) Watch(request *healthv1.HealthCheckRequest, stream grpc.ServerStreamingServer[healthv1.HealthCheckResponse]) error {
	ctx, b := stream.Context(), port.Of(h.bus)
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var (
		sent               healthv1.HealthCheckResponse_ServingStatus
		probed             time.Time
		wasReady, stopping bool
	)
	for {
		if ready := b.Ready(); ready != wasReady || time.Since(probed) >= probeInterval {
			wasReady, probed = ready, time.Now()
			serving := h.status(ctx, request.GetService())
			if serving != sent {
				sent = serving
				err := stream.Send(&healthv1.HealthCheckResponse{Status: serving})
				if err != nil {
					return err
				}
			}
		}
		if stopping {
			return status.Error(codes.Unavailable, "the server is stopping")
		}
		select {
		case <-ticker.C:
		case <-h.stopping:
			stopping = true
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		}
	}
}
