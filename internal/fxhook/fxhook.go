// Package fxhook adds hooks to an fx application that are undone even if its
// start times out. fx then skips every stop hook, which would leave ports open.
package fxhook

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/fx"
)

const (
	cleanUpTimeout = 5 * time.Second
	probeInterval  = 10 * time.Millisecond
)

// Append adds a hook. start may be nil. stop is called at most once, and only after start has succeeded.
func Append(lifecycle fx.Lifecycle, start, stop func(context.Context) error) {
	h := &hook{stop: stop}
	lifecycle.Append(fx.Hook{
		OnStart: func(ctx context.Context) (err error) {
			h.mu.Lock()
			defer h.mu.Unlock()
			watch(ctx, lifecycle, h)
			if start != nil {
				err = start(ctx)
			}
			h.running = err == nil
			return err
		},
		OnStop: h.end,
	})
}

type hook struct {
	stop func(context.Context) error

	mu      sync.Mutex
	running bool
	ended   atomic.Bool
}

func (h *hook) end(ctx context.Context) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.running {
		return nil
	}
	h.running = false
	h.ended.Store(true)
	return h.stop(ctx)
}

// starting holds each application's hooks, in order, until the context of its start ends.
var (
	mu       sync.Mutex
	starting = map[fx.Lifecycle][]*hook{}
)

func watch(ctx context.Context, lifecycle fx.Lifecycle, h *hook) {
	if ctx.Done() == nil {
		return
	}
	mu.Lock()
	defer mu.Unlock()
	starting[lifecycle] = append(starting[lifecycle], h)
	if len(starting[lifecycle]) == 1 {
		context.AfterFunc(ctx, func() { undoIfAbandoned(ctx, lifecycle) })
	}
}

func undoIfAbandoned(ended context.Context, lifecycle fx.Lifecycle) {
	mu.Lock()
	hooks := starting[lifecycle]
	delete(starting, lifecycle)
	mu.Unlock()
	if hooks[0].ended.Load() || !abandoned(ended, lifecycle) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ended), cleanUpTimeout)
	defer cancel()
	for _, h := range slices.Backward(hooks) {
		_ = h.end(ctx) // the start's own error is the one to report
	}
}

// abandoned reports whether the application is neither running nor about to stop
// its hooks itself. The context of a good start ends too, and fx tells its state
// only in the error of a second start, which under an ended context runs no hook.
func abandoned(ended context.Context, lifecycle fx.Lifecycle) bool {
	restarter, ok := lifecycle.(interface{ Start(context.Context) error })
	if !ok {
		return false
	}
	for {
		err := restarter.Start(ended)
		if err == nil {
			return false
		}
		_, state, _ := strings.Cut(err.Error(), "when in state: ")
		switch state {
		case "stopping":
			time.Sleep(probeInterval)
		case "starting", "incompleteStart":
			return true
		default:
			return state == "" && strings.Contains(err.Error(), ended.Err().Error())
		}
	}
}
