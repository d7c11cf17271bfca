package gulogrpc

import (
	"cmp"
	"context"
	"errors"
	"strconv"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/protoadapt"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// maxTextBytes keeps a status, which travels twice in the trailers, within the 8 KiB that many clients allow.
const maxTextBytes = 1024

type statusError interface {
	error
	GRPCStatus() *status.Status
}

// statusIn returns the first status in err's chain, or nil. Unlike
// status.FromError, it leaves out the text of the errors around it.
func statusIn(err error) *status.Status {
	if found, ok := errors.AsType[statusError](err); ok && found.GRPCStatus().Code() != codes.OK {
		return found.GRPCStatus()
	}
	return nil
}

func hasCode(err error) bool {
	_, coded := errors.AsType[*message.Error](err)
	return coded || statusIn(err) != nil
}

// passedThrough is the cause of an error that is answered with a handler's own status.
type passedThrough struct {
	error
	status *status.Status
}

func (p passedThrough) Unwrap() error { return p.error }

// coded returns err with a *message.Error in its chain, which stays whole, since its marks decide what becomes of the claim.
func (m *method) coded(ctx context.Context, err error) error {
	if _, coded := errors.AsType[*message.Error](err); coded || err == nil {
		return err
	}
	if own := statusIn(err); own != nil {
		return fromStatus(own, passedThrough{err, own})
	}
	if mapped := m.mapError(ctx, err); mapped != nil {
		withCause := *mapped
		withCause.Cause = err
		return &withCause
	}
	public := message.Public(err)
	if public.Code == message.Internal {
		m.observer.Log.ErrorContext(ctx, "an RPC failed", "operation", m.name, "error", err)
	}
	return public
}

// mapError recovers, since a panic would lose the error's marks, and free a key that should be kept.
func (m *method) mapError(ctx context.Context, err error) *message.Error {
	if m.options.MapError == nil {
		return nil
	}
	defer func() {
		if value := recover(); value != nil {
			_ = m.panicked(ctx, value)
		}
	}()
	return m.options.MapError(err)
}

// answer words a coded error for the wire. It sets no header, which would stop gRPC's own clients from retrying.
func (m *method) answer(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	public := message.Public(err)
	if passed, ok := public.Cause.(passedThrough); ok { //nolint:errorlint // only the outermost cause matters
		return passed.status.Err()
	}
	if public.RetryAfter > 0 && public.Code != message.AlreadyExists {
		_ = grpc.SetTrailer(ctx, metadata.MD{pushbackTrailer: {strconv.FormatInt(public.RetryAfter.Milliseconds(), 10)}})
	}
	return toStatus(public, cmp.Or(m.options.ErrorDomain, m.service())).Err()
}

// toStatus follows AIP-193.
func toStatus(err *message.Error, domain string) *status.Status {
	code := err.Code
	if code == 0 || code > message.Unauthenticated {
		code = message.Unknown
	}
	details := []protoadapt.MessageV1{&errdetails.ErrorInfo{Reason: sendable(cmp.Or(err.Reason, code.String())), Domain: sendable(domain)}}
	if len(err.Violations) > 0 {
		bad := &errdetails.BadRequest{}
		for _, violation := range err.Violations {
			bad.FieldViolations = append(bad.FieldViolations,
				&errdetails.BadRequest_FieldViolation{Field: sendable(violation.Field), Description: sendable(violation.Text)})
		}
		details = append(details, bad)
	}
	if err.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(err.RetryAfter)})
	}
	detailed, _ := status.New(codes.Code(code), sendable(err.Text)).WithDetails(details...) // the code is not OK, and all text is valid
	return detailed
}

func sendable(s string) string { return text.Storable(s, maxTextBytes) }

// fromStatus undoes toStatus.
func fromStatus(s *status.Status, cause error) *message.Error {
	err := &message.Error{Code: message.Unknown, Text: s.Message(), Cause: cause}
	if s.Code() <= codes.Unauthenticated {
		err.Code = message.Code(s.Code())
	}
	for _, detail := range s.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			err.Reason = detail.GetReason()
		case *errdetails.RetryInfo:
			err.RetryAfter = detail.GetRetryDelay().AsDuration()
		case *errdetails.BadRequest:
			for _, violation := range detail.GetFieldViolations() {
				err.Violations = append(err.Violations, message.Violation{Field: violation.GetField(), Text: violation.GetDescription()})
			}
		}
	}
	return err
}
