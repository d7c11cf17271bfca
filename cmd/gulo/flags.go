package main

import (
	"errors"
	"fmt"
	"strconv"
	"time"
)

// name is a filter's text. It cannot be empty, so that an unset shell variable does not select more than was meant.
type name string

func (n *name) UnmarshalText(text []byte) error {
	if len(text) == 0 {
		return errors.New("the value is empty")
	}
	*n = name(text)
	return nil
}

func (n name) admits(value string) bool { return n == "" || string(n) == value }

// positive is a limit or an id.
type positive int64

func (p *positive) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 10, 64)
	if err != nil || n <= 0 {
		return fmt.Errorf("%q is not a positive number", text)
	}
	*p = positive(n)
	return nil
}

// instant is a time, given exactly or as an age.
type instant struct{ at time.Time }

func (i *instant) UnmarshalText(text []byte) error {
	if age, err := time.ParseDuration(string(text)); err == nil && age >= 0 {
		i.at = time.Now().Add(-age)
		return nil
	}
	for _, layout := range []string{time.RFC3339, time.DateOnly} {
		if at, err := time.Parse(layout, string(text)); err == nil {
			i.at = at
			return nil
		}
	}
	return fmt.Errorf("%q is not an age such as 90m, a date such as 2006-01-02, or a time such as 2006-01-02T15:04:05Z", text)
}
