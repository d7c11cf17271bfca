package handlers

import (
	"context"
	"time"

	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// Batch is [Command] for up to size queued messages at once, all of one tenant.
// Use it where many messages cost little more than one, as with a bulk INSERT.
// The first waits up to wait for the others. An invoked message is a batch of one.
//
// Where the bus has a store, a batch has one transaction, as under [Transactional].
// Each message is still validated, authorized and claimed by itself, and has its
// own attempts. A batch that fails is split in halves, which run again, until
// the message at fault stands alone: only that one spends an attempt.
//
// Middleware wraps the whole batch, and gets the []M as its message. Start-up fails
// unless size is positive and wait is not negative, and under dedup.AtMostOnce.
func Batch[M message.Message](handle func(context.Context, []M) error, size int, wait time.Duration, options ...Option) Handler {
	return define[M](batchOf(handle, size, wait), options)
}

// EventBatch is [Batch] for a subscriber, whose name is as for [Event].
func EventBatch[M message.Message](subscriber string, handle func(context.Context, []M) error, size int, wait time.Duration, options ...Option) Handler {
	definition := batchOf(handle, size, wait)
	definition.IsEvent, definition.Subscriber = true, subscriber
	return define[M](definition, options)
}

func batchOf[M message.Message](handle func(context.Context, []M) error, size int, wait time.Duration) handler.Definition {
	return handler.Definition{
		Batch: &handler.Batch{Size: size, Wait: wait, Collect: func(messages []message.Message) message.Message {
			batch := make([]M, len(messages))
			for i, msg := range messages {
				batch[i] = msg.(M)
			}
			return batch
		}},
		Handle: func(ctx context.Context, msg message.Message) (any, error) {
			if single, ok := msg.(M); ok {
				return nil, handle(ctx, []M{single})
			}
			return nil, handle(ctx, msg.([]M))
		},
	}
}

// BatchContext returns the context of the message at index i of a [Batch]. It has
// the batch's transaction, and that message's own envelope, caller, [Attempt] and
// dedup.DownstreamKey. Outside a queued batch it returns ctx. It panics if there is no such index.
func BatchContext(ctx context.Context, i int) context.Context {
	if contextOf, ok := ctx.Value(handler.BatchKey{}).(func(int) context.Context); ok {
		return contextOf(i)
	}
	return ctx
}
