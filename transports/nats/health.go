package gulonats

import (
	"context"
	"errors"
)

func (t attached) Health(ctx context.Context) error {
	l := t.link.Load()
	err := l.down()
	if err != nil {
		return err
	}
	errs := []error{l.flush(ctx)}
	if len(t.options.Streams) > 0 {
		errs = append(errs, t.streams.condition.Err())
	}
	for _, listener := range t.listeners {
		errs = append(errs, listener.health())
	}
	for _, r := range t.responders {
		errs = append(errs, r.health())
	}
	return errors.Join(errs...)
}
