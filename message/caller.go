package message

import "context"

// Caller says on whose behalf work is done. Both parts scope deduplication
// keys, so two callers who pick the same key never meet. The zero Caller is
// anonymous.
type Caller struct {
	// ID names the authenticated user or service.
	ID string
	// Tenant names the caller's organization. It is empty in a service with one tenant.
	Tenant string
}

type callerKey struct{}

// WithCaller returns a context whose calls and messages are made as caller.
// Transports do this after authentication. Do it yourself where work begins
// elsewhere, as in a job or a test, or all of its keys belong to the anonymous caller.
func WithCaller(ctx context.Context, caller Caller) context.Context {
	return context.WithValue(ctx, callerKey{}, caller)
}

// CallerFrom tells a handler or an authorizer on whose behalf it runs. For a queued
// message that is its sender. It returns the zero Caller if the context has none.
func CallerFrom(ctx context.Context) Caller {
	caller, _ := ctx.Value(callerKey{}).(Caller)
	return caller
}
