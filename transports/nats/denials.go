package gulonats

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	ackPrefix = "$JS.ACK."
	// denialMemory is how long a denial is not logged again, and counts against health.
	denialMemory = 30 * time.Second
	maxDenials   = 256
)

var violationPattern = regexp.MustCompile(`(?i)for (publish|subscription)(?: with reply of| to) ("(?:[^"\\]|\\.)*")`)

// denial is a permission that the NATS user lacks.
type denial struct {
	subscribing bool
	subject     string
}

func (d denial) Error() string {
	verb := "publish"
	if d.subscribing {
		verb = "subscribe"
	}
	return fmt.Sprintf("the NATS user may not %s to %s: add it to the user's permissions", verb, d.subject)
}

func (denial) Unwrap() error { return nats.ErrPermissionViolation }

// denials brings a permission violation to the call that caused it. The server
// reports one to the connection alone, and leaves the call to time out.
type denials struct {
	log *slog.Logger

	mu          sync.Mutex
	inboxPrefix string
	waiting     map[*waitingCall]struct{}
	loggedAt    map[denial]time.Time
	// noReplies is kept until a reply arrives, since the client subscribes for replies only once.
	noReplies error
	closed    bool
}

type waitingCall struct {
	subject string
	fail    context.CancelCauseFunc
}

func newDenials(log *slog.Logger) *denials {
	return &denials{log: log, waiting: map[*waitingCall]struct{}{}, loggedAt: map[denial]time.Time{}}
}

// listenTo goes in front of the connection's error handler, which still hears of everything.
func (d *denials) listenTo(conn *nats.Conn) {
	inbox := conn.NewInbox()
	d.mu.Lock()
	d.inboxPrefix = inbox[:strings.LastIndex(inbox, ".")+1]
	d.mu.Unlock()
	next := conn.ErrorHandler()
	conn.SetErrorHandler(func(conn *nats.Conn, subscription *nats.Subscription, err error) {
		if denied, ok := parseDenial(err); ok {
			d.note(denied)
		}
		if next != nil {
			next(conn, subscription, err)
		}
	})
}

// close silences the handler, which stays on a user's connection.
func (d *denials) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
}

func parseDenial(err error) (denial, bool) {
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return denial{}, false
	}
	match := violationPattern.FindStringSubmatch(err.Error())
	if match == nil {
		return denial{}, false
	}
	subject, err := strconv.Unquote(match[2])
	return denial{subscribing: strings.EqualFold(match[1], "subscription"), subject: subject}, err == nil
}

func (d *denials) note(denied denial) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return
	}
	denied.subject = d.generalize(denied.subject)
	stopsReplies := denied.subscribing && denied.subject == d.inboxPrefix+">"
	if stopsReplies {
		d.noReplies = denied
	}
	for call := range d.waiting {
		if stopsReplies || (!denied.subscribing && call.subject == denied.subject) {
			call.fail(denied)
		}
	}
	maps.DeleteFunc(d.loggedAt, func(_ denial, at time.Time) bool { return time.Since(at) > denialMemory })
	if _, logged := d.loggedAt[denied]; !logged && len(d.loggedAt) < maxDenials {
		d.loggedAt[denied] = time.Now()
		d.log.Error("a permission is missing", "error", denied)
	}
}

// generalize turns a subject that is used only once into the permission that covers its kind.
func (d *denials) generalize(subject string) string {
	const tokensOfOneDelivery = 5
	tokens := strings.Split(subject, ".")
	switch {
	case strings.HasPrefix(subject, d.inboxPrefix):
		return d.inboxPrefix + ">"
	case strings.HasPrefix(subject, ackPrefix) && len(tokens) > tokensOfOneDelivery:
		return strings.Join(tokens[:len(tokens)-tokensOfOneDelivery], ".") + ".>"
	default:
		return subject
	}
}

// explain runs a request to subject. If a missing permission is why it fails, that is its error.
func (d *denials) explain(ctx context.Context, subject string, request func(context.Context) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	call := &waitingCall{subject, fail}
	d.mu.Lock()
	d.waiting[call] = struct{}{}
	d.mu.Unlock()

	err := request(ctx)

	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.waiting, call)
	denied, wasDenied := errors.AsType[denial](context.Cause(ctx))
	switch {
	case err == nil:
		d.noReplies = nil
		return nil
	case wasDenied:
		return denied
	case errors.Is(err, context.DeadlineExceeded) && d.noReplies != nil:
		return d.noReplies
	default:
		return err
	}
}

// recent returns a denial of the last [denialMemory] that matches, or nil.
func (d *denials) recent(matches func(denial) bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for denied, at := range d.loggedAt {
		if time.Since(at) <= denialMemory && matches(denied) {
			return denied
		}
	}
	return nil
}

// forget drops the denials that match, before their subject is tried again.
func (d *denials) forget(matches func(denial) bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.loggedAt, func(denied denial, _ time.Time) bool { return matches(denied) })
}
