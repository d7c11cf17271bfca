package work

import (
	"iter"
	"sync"

	"github.com/gulobus/gulo/internal/handler"
)

// handleStream admits each message as it arrives. A failure of either end fails the call, whatever the handler returns.
func (r *run) handleStream() (any, error) {
	open := *r.call.Stream
	if r.timeLimit() > 0 {
		open = r.interruptible(open)
	}
	var mu sync.Mutex
	var firstFailure error
	note := func(err error) error {
		mu.Lock()
		defer mu.Unlock()
		if firstFailure == nil {
			firstFailure = err
		}
		return firstFailure
	}
	r.call.Stream = &handler.Stream{
		Send: func(reply any) error {
			err := open.Send(reply)
			_ = note(err)
			return err
		},
		Receive: func(yield func(any, error) bool) {
			for msg, err := range open.Receive {
				if err == nil {
					msg, err = r.admitFromStream(msg)
				}
				if err != nil {
					_ = note(err)
					yield(nil, err)
					return
				}
				if !yield(msg, nil) {
					return
				}
			}
		},
	}

	reply, err := r.handler.Handle(r, r.call.Message)
	if err != nil {
		return nil, err
	}
	return reply, note(r.Err())
}

// admitFromStream recovers by itself, since a handler may read its stream from any goroutine.
func (r *run) admitFromStream(msg any) (admitted any, err error) {
	defer func() {
		if value := recover(); value != nil {
			err = Panicked(r, r.runner.Observer, r.handler.Operation, value)
		}
	}()
	admitted, err = Convert(msg, r.handler.Message)
	if err != nil {
		return nil, err
	}
	return admitted, r.handler.Admit(r, admitted)
}

// interruptible makes a stream's ends give up with the run's context. They belong
// to the caller and know nothing of it, so a quiet peer would outlast any timeout.
func (r *run) interruptible(open handler.Stream) handler.Stream {
	return handler.Stream{
		Send: func(reply any) error {
			return r.untilDone(func() error { return open.Send(reply) })
		},
		Receive: func(yield func(any, error) bool) {
			// A goroutine that is left behind in next must be the one to call stop.
			var turn sync.Mutex
			next, stop := iter.Pull2(open.Receive)
			defer func() {
				finish := func() error {
					turn.Lock()
					defer turn.Unlock()
					stop()
					return nil
				}
				_ = r.await(r.inBackground(finish))
			}()
			for {
				var msg any
				more := true
				err := r.untilDone(func() (err error) {
					turn.Lock()
					defer turn.Unlock()
					msg, err, more = next()
					return err
				})
				if err != nil {
					yield(nil, err)
					return
				}
				if !more || !yield(msg, nil) {
					return
				}
			}
		},
	}
}

// untilDone returns call's error, or the context's if that ends first.
func (r *run) untilDone(call func() error) error {
	if r.Err() != nil {
		return r.Err()
	}
	return r.await(r.inBackground(call))
}

func (r *run) await(done <-chan error) error {
	select {
	case err := <-done:
		return err
	case <-r.Done():
		return r.Err()
	}
}

func (r *run) inBackground(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() {
		err := ErrAbandoned // unless call returns
		defer func() {
			if value := recover(); value != nil {
				err = Panicked(r, r.runner.Observer, r.handler.Operation, value)
			}
			done <- err
		}()
		err = call()
	}()
	return done
}
