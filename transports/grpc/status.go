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

// These keep a status within the 8 KiB of trailers that many clients allow. Its text travels twice, and its details in base64.
const (
	maxTextBytes      = 1024
	maxViolations     = 20
	maxViolationBytes = 2048 // of all together
)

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

// answered is an error that gRPC sends as status, and that its RPC can still match with errors.Is.
type answered struct {
	error
	status *status.Status
}

func (a answered) Unwrap() error              { return a.error }
func (a answered) GRPCStatus() *status.Status { return a.status }

// statusAsError returns the status in err's chain as a coded error, or nil if there is none.
func statusAsError(err error) *message.Error {
	own := statusIn(err)
	if own == nil {
		return nil
	}
	return fromStatus(own, passedThrough{err, own})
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
		details = append(details, firstViolations(err.Violations))
	}
	if err.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(err.RetryAfter)})
	}
	detailed, _ := status.New(codes.Code(code), sendable(err.Text)).WithDetails(details...) // the code is not OK, and all text is valid
	return detailed
}

// firstViolations returns as many as fit, and at least one.
func firstViolations(violations []message.Violation) *errdetails.BadRequest {
	bad, size := &errdetails.BadRequest{}, 0
	for i, violation := range violations[:min(len(violations), maxViolations)] {
		field, description := sendable(violation.Field), sendable(violation.Text)
		size += len(field) + len(description)
		if i > 0 && size > maxViolationBytes {
			break
		}
		bad.FieldViolations = append(bad.FieldViolations, &errdetails.BadRequest_FieldViolation{Field: field, Description: description})
	}
	return bad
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
