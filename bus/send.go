package bus

import (
	"context"

	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/message"
)

// Send queues a message for its one handler, or for the broker that it is
// routed to, and returns once it is stored. With a handler's context, the
// message leaves only if that handler succeeds, in its transaction if it has one.
// It fails with Unimplemented if nothing on this bus takes the message.
//
// After STORE_UNAVAILABLE or a context's error, the message may have been
// stored: give it a [Key] and its handler a policy to make a resend safe.
func (b *Bus) Send(ctx context.Context, msg message.Message, options ...SendOption) error {
	return b.sender.send(ctx, msg, &sending{}, options)
}

// Publish is [Bus.Send] for an event: each subscriber gets a delivery of its
// own, and so does each broker that the event is routed to. Subscribers that only
// other instances on the store have count too. An event that has none is dropped.
func (b *Bus) Publish(ctx context.Context, event message.Message, options ...SendOption) error {
	return b.sender.send(ctx, event, &sending{publish: true}, options)
}

// Cancel withdraws the waiting messages that were sent with a [Ticket], and
// reports whether there were any. One that a worker is handling runs on. In a
// transactional handler, they are withdrawn only if it commits.
func (b *Bus) Cancel(ctx context.Context, ticket string) (bool, error) {
	if err := b.life.enterFrom(ctx); err != nil {
		return false, err
	}
	defer b.life.leave()
	if err := text.CheckName(ticket); err != nil {
		return false, message.Errorf(message.InvalidArgument, "the ticket %w", err)
	}
	return b.runner.Cancel(ctx, ticket)
}
