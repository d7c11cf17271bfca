package held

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

// WithMark marks err. Nothing overrides HadEffect, and nil stays nil.
func WithMark(err error, mark Mark) error {
	if current := MarkOf(err); err == nil || current == HadEffect || current == mark {
		return err
	}
	return &marked{err, mark}
}

// MarkOf returns HadEffect if any error in err's tree has it, and otherwise the outermost mark.
func MarkOf(err error) Mark {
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
