package work

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestATimeLimitEndsAsAPlainDeadlineDoesWheneverItIsFirstAsked(t *testing.T) {
	errStop := errors.New("stop")
	for name, end := range map[string]func(stopParent context.CancelCauseFunc, release func()){
		"by its time":   func(context.CancelCauseFunc, func()) { time.Sleep(2 * time.Second) },
		"by its parent": func(stopParent context.CancelCauseFunc, _ func()) { stopParent(errStop) },
		"by a release":  func(_ context.CancelCauseFunc, release func()) { release() },
	} {
		for _, askedEarly := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				parent, stopParent := context.WithCancelCause(t.Context())
				defer stopParent(nil)
				limited := &timeLimited{parent: parent, deadline: time.Now().Add(time.Second)}
				plain, cancel := context.WithDeadline(parent, limited.deadline)
				defer cancel()
				var got context.Context = limited
				if askedEarly {
					var stop context.CancelFunc
					got, stop = context.WithCancel(limited)
					defer stop()
					assert.NoError(t, got.Err(), name)
				}

				end(stopParent, func() { limited.release(); cancel() })

				assert.Equal(t, context.Cause(plain), context.Cause(got), name)
				assert.Equal(t, plain.Err(), got.Err(), name)
				<-got.Done()
				deadline, _ := got.Deadline()
				assert.Equal(t, limited.deadline, deadline, name)
			})
		}
	}
}
