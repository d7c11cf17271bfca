package gulogrpc

import (
	"errors"
	"fmt"
	"reflect"

	"google.golang.org/grpc"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/port"
	"github.com/gulobus/gulo/manifest"
)

// Service is RPCs for a [Server], made by [ProtoFirst], [CodeFirst] or [HandWritten].
type Service struct {
	// generated is nil for a code-first service.
	generated *grpc.ServiceDesc
	// implementation is nil unless the service is hand-written.
	implementation any
	forwards       []forwarding
	problems       []error
}

func (s *Service) report(subject, format string, args ...any) {
	s.problems = append(s.problems, fmt.Errorf("gRPC %s: %s", subject, fmt.Sprintf(format, args...)))
}

// HandWritten serves any implementation of a generated service, such as
// HandWritten(&ordersv1.OrderService_ServiceDesc, orders). Its RPCs get the
// server's Caller, policies and errors. To call a handler from one, see [Forward].
func HandWritten[S any](generated *grpc.ServiceDesc, implementation S) Service {
	s := Service{generated: generated, implementation: implementation}
	if want, got := reflect.TypeOf(generated.HandlerType).Elem(), reflect.TypeOf(implementation); got == nil || !got.Implements(want) {
		s.report(generated.ServiceName, "%v does not implement %s", got, want)
	}
	return s
}

// catalog is the services of one server, bound and ready to register.
type catalog struct {
	*checker
	bus        port.Bus
	services   map[string]*boundService
	operations []manifest.Operation
}

type boundService struct {
	grpc.ServiceDesc
	implementation any
	codeFirst      bool
}

func (c *catalog) add(s Service) {
	c.problems = append(c.problems, s.problems...)
	if s.generated != nil {
		bound := c.service(s.generated.ServiceName, false)
		bound.HandlerType, bound.Metadata, bound.implementation = s.generated.HandlerType, s.generated.Metadata, s.implementation
		if s.implementation != nil {
			c.addHandWritten(bound, s.generated)
		}
	}
	for _, declared := range s.forwards {
		f, operation := c.forward(declared, c.bus)
		c.operations = append(c.operations, operation)
		bound := c.services[f.service()]
		if s.generated == nil {
			bound = c.service(f.service(), true)
		}
		_, name := splitName(f.name)
		if f.shape == handler.Unary {
			bound.Methods = append(bound.Methods, grpc.MethodDesc{MethodName: name, Handler: f.handleUnary})
		} else {
			bound.Streams = append(bound.Streams, grpc.StreamDesc{
				StreamName: name, Handler: f.handleStream, ClientStreams: f.shape.ReceivesStream(), ServerStreams: f.sendsStream(),
			})
		}
	}
}

// service returns the entry for a name. Only a code-first service may come in parts.
func (c *catalog) service(name string, codeFirst bool) *boundService {
	bound := c.services[name]
	switch {
	case isBuiltIn(name):
		c.report(name, errors.New("the server has this service already: leave it out"))
	case bound != nil && (!codeFirst || !bound.codeFirst):
		c.report(name, errors.New("it is registered twice: keep one"))
	}
	if bound == nil {
		bound = &boundService{ServiceDesc: grpc.ServiceDesc{ServiceName: name}, codeFirst: codeFirst}
		c.services[name] = bound
	}
	return bound
}

func (c *catalog) addHandWritten(bound *boundService, generated *grpc.ServiceDesc) {
	bind := func(name string, shape handler.Shape) *method {
		m := c.method(describe(generated.ServiceName, name, shape))
		c.operations = append(c.operations, m.describe())
		return m
	}
	for _, desc := range generated.Methods {
		desc.Handler = bind(desc.MethodName, handler.Unary).wrapUnary(desc.Handler)
		bound.Methods = append(bound.Methods, desc)
	}
	for _, desc := range generated.Streams {
		m, handle := bind(desc.StreamName, shapeOf(desc.ClientStreams, desc.ServerStreams)), desc.Handler
		desc.Handler = func(server any, stream grpc.ServerStream) error { return m.interceptStream(server, stream, handle) }
		bound.Streams = append(bound.Streams, desc)
	}
}
