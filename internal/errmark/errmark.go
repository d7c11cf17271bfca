// Package errmark records on an error whether the work that failed had an
// effect. That decides whether the work's key is freed or kept.
package errmark

import "errors"

// Mark says what an error means for the claims that it passes through.
type Mark uint8

const (
	// Unmarked leaves it to the policy. As a wrapper, it hides an inner NoEffect.
	Unmarked Mark = iota
	// NoEffect frees the key, even under AtMostOnce.
	NoEffect
	// HadEffect keeps the key, and repeats get the error.
	HadEffect
)

type marked struct {
	error
	mark Mark
}

func (m *marked) Unwrap() error { return m.error }

// With marks err. Nothing overrides HadEffect, and nil stays nil.
func With(err error, mark Mark) error {
	current := Of(err)
	if err == nil || current == HadEffect || current == mark {
		return err
	}
	return &marked{err, mark}
}

// Of returns HadEffect if any error in err's tree has it, and otherwise the outermost mark.
func Of(err error) Mark {
	if errors.Is(err, errHadEffect) {
		return HadEffect
	}
	if m, ok := errors.AsType[*marked](err); ok {
		return m.mark
	}
	return Unmarked
}

var errHadEffect = errors.New("had an effect")

func (m *marked) Is(target error) bool { return m.mark == HadEffect && target == errHadEffect }
