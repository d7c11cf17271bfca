package handlers

import (
	"context"
	"database/sql"
	"reflect"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/message"
)

// Option adjusts one handler.
type Option interface{ apply(*handler.Definition) }

type option func(*handler.Definition)

func (o option) apply(d *handler.Definition) { o(d) }

// Dedup guards the handler on every path that leads to it, so a call made over
// HTTP and retried over gRPC is one call. By default a handler is unguarded.
//
// The key is the first of these: the envelope header that dedup.Header names,
// the sender's key, and the message's own DeduplicationKey. dedup.KeyFrom replaces them all.
func Dedup(policy dedup.Policy) Option {
	return option(func(d *handler.Definition) { d.Policy = policy })
}

// Transactional gives the handler a transaction, which postgres.Tx or sqlite.Tx
// begins when the handler first asks. Its writes, its sends and the call's
// claims commit together when it succeeds, so not even a crash can double its
// effect. Handlers that it invokes join that transaction.
func Transactional() Option {
	return option(func(d *handler.Definition) { d.Transactional = true })
}

// Isolation sets the level of a [Transactional] handler's transaction. The
// default is the database's. A handler that joins another's transaction runs at that one's level.
func Isolation(level sql.IsolationLevel) Option {
	return option(func(d *handler.Definition) { d.Isolation = level })
}

// Authorize asks allow before every call, before any claim, and on repeats too,
// so a caller who has lost a permission gets no stored reply. An error without a
// code is answered as PermissionDenied, and its text is not shown. For a queued
// message, the context has the envelope's caller but none of the sender's other
// values, and the handler's timeout applies. There only a coded refusal, such as
// PermissionDenied, makes a dead letter at once: any other error is retried.
// allow must not change the message.
func Authorize[M message.Message](allow func(context.Context, M) error) Option {
	return option(func(d *handler.Definition) {
		d.Authorizers = append(d.Authorizers, handler.Authorizer{
			Message: reflect.TypeFor[M](),
			Allow:   func(ctx context.Context, msg message.Message) error { return allow(ctx, msg.(M)) },
		})
	})
}

// Timeout cancels the handler's context after limit. By default a queued
// message has its queue's HandlerTimeout, and an invoked one only its caller's deadline.
func Timeout(limit time.Duration) Option {
	return option(func(d *handler.Definition) { d.Timeout = limit })
}

// Queue names the queue in which the handler's messages wait. The default is "default".
func Queue(name string) Option {
	return option(func(d *handler.Definition) { d.Queue = name })
}
