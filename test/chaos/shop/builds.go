package shop

import (
	"context"
	"strings"
	"time"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/handlers"
	"github.com/gulobus/gulo/test/chaos/ledger"
)

// A Build is a version of the shop, for a run that deploys. The zero value is for other runs, and has no events.
type Build string

const (
	// OldBuild also publishes an event for each order that sends, and has one subscriber to each event.
	OldBuild Build = "old"
	// NewBuild adds a handler on the shared queue, a second subscriber to each event,
	// and a message type with a NATS subject of its own. It moves one handler to another queue.
	// Its saga has one more member in its state, and one more undo. Kafka and RabbitMQ each carry one more type.
	NewBuild Build = "new"
)

// grace is short, so that a run can outlast it, and still far longer than a restart on a busy machine.
func (b Build) grace() time.Duration {
	if b == "" {
		return 0
	}
	return 15 * time.Second
}

const (
	sharedQueue = "default"
	// Both builds have the first subscriber.
	oldSubscriber, newSubscriber = "mail", "audit"
)

// OnlyInNewBuild reports whether [OldBuild] lacks a handler, by its stored name.
func OnlyInNewBuild(handler string) bool {
	return strings.Contains(handler, newSubscriber) || strings.Contains(handler, "new_")
}

// queue is where the build handles a [queued].
func (b Build) queue() string {
	if b == "" {
		return sharedQueue
	}
	return "queue-of-" + string(b)
}

func (s *shop) handlersOfBuild() handlers.Set {
	if s.Build == "" {
		return nil
	}
	transactional, keyed := handlers.Transactional(), handlers.Dedup(dedup.Deduplicated())
	common := append(s.checkoutHandlers(),
		handlers.Event(oldSubscriber, following[announced](s), transactional),
		handlers.Event(oldSubscriber, s.takeNotice, transactional, keyed),
	)
	if s.Build == OldBuild {
		return common
	}
	return append(common,
		handlers.Command(following[newQueued](s), transactional),
		handlers.Command(following[newRelayed](s), transactional),
		handlers.Event(newSubscriber, s.auditAnnouncement, transactional),
		handlers.Event(newSubscriber, s.auditNotice, transactional, keyed),
	)
}

// takeNotice uses the key as its receipt, so that the other subscriber's row can name it as its cause.
func (s *shop) takeNotice(ctx context.Context, notice Notice) error {
	effect := ledger.Effect{Key: notice.Key, Receipt: notice.Key}
	expectAudit(Order(notice), &effect)
	err := s.writeInTransaction(ctx, effect)
	if err != nil {
		return err
	}
	return s.finish(ctx, Order(notice))
}

func (s *shop) auditNotice(ctx context.Context, notice Notice) error {
	return s.writeFollowUp(ctx, notice.Key, 0)
}

func (s *shop) auditAnnouncement(ctx context.Context, event announced) error {
	return s.writeFollowUp(ctx, event.Cause, event.Number+1)
}

// expectAudit gives the new subscriber's row the effect's last number.
func expectAudit(order Order, effect *ledger.Effect) {
	if order.Audited {
		effect.Sent++
	} else {
		effect.Optional++
	}
}
