package gulohttp

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// humaFailure words what Huma would have answered. earlier is what beforeHuma found, or nil.
func humaFailure(failure any, earlier error) error {
	model, ok := failure.(*huma.ErrorModel)
	if !ok { // the program has replaced huma.NewError
		cause, _ := failure.(error)
		return cmp.Or[error](earlier, &message.Error{Code: message.InvalidArgument, Text: notValid, Cause: cause})
	}
	violations := violationsOf(model.Errors)
	if earlier != nil {
		return invalidRequest(slices.Concat(violations, message.Public(earlier).Violations))
	}
	if len(violations) == 0 {
		return &message.Error{Code: message.InvalidArgument, Text: notValid + ": " + model.Detail}
	}
	return invalidRequest(violations)
}

const notValid = "the request is not valid"

func violationsOf[E error](errs []E) (violations []message.Violation) {
	for _, err := range errs[:min(len(errs), maxViolations)] {
		detail, ok := errors.AsType[*huma.ErrorDetail](err)
		if !ok {
			detail = &huma.ErrorDetail{Message: err.Error()}
		}
		violations = append(violations, message.Violation{
			Field: text.Storable(detail.Location, maxViolationBytes), Text: text.Storable(detail.Message, maxViolationBytes),
		})
	}
	return violations
}

func invalidRequest(violations []message.Violation) error {
	violations = violations[:min(len(violations), maxViolations)]
	var causes []string
	for _, violation := range violations {
		causes = append(causes, violation.Field+": "+violation.Text)
	}
	return &message.Error{Code: message.InvalidArgument, Text: notValid + ": " + strings.Join(causes, "; "), Violations: violations}
}
