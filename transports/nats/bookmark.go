package gulonats

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/text"
)

// bookmark is what it takes to create a consumer again. It is stored, as JSON: only add to it.
type bookmark struct {
	// At the server's time At, every message up to Floor had been acknowledged, in the stream made at StreamCreated.
	StreamCreated time.Time `json:"stream_created"`
	Floor         uint64    `json:"floor"`
	At            time.Time `json:"at"`

	Filters []string `json:"filters"`
	Naming  naming   `json:"names"`
}

func bookmarkOf(streamCreated time.Time, view *consumerView) bookmark {
	floor := view.AckFloor.Stream
	if view.Config.DeliverPolicy == jetstream.DeliverByStartSequencePolicy {
		floor = max(floor, view.Config.OptStartSeq-1)
	}
	return bookmark{StreamCreated: streamCreated, Floor: floor, At: view.TimeStamp, Filters: view.filters(), Naming: view.naming}
}

// setStart makes a new consumer begin after what was acknowledged, since the
// inbox forgets old messages. In any doubt it goes back, and never forward.
func (b bookmark) setStart(ctx context.Context, to *link, stream jetstream.StreamInfo, config settings) error {
	config["deliver_policy"] = toJSON("all")
	// A stream that was made anew numbers its messages anew, and a work queue has dropped what was acknowledged.
	if b.Floor == 0 || !stream.Created.Equal(b.StreamCreated) || stream.Config.Retention == jetstream.WorkQueuePolicy {
		return nil
	}
	intact, err := b.floorIsIntact(ctx, to, stream)
	switch {
	case err != nil:
		return fmt.Errorf("find where to resume: %w", err)
	case intact:
		config["deliver_policy"], config["opt_start_seq"] = toJSON("by_start_sequence"), toJSON(b.Floor+1)
	default: // every message from before the bookmark is under its floor
		config["deliver_policy"], config["opt_start_time"] = toJSON("by_start_time"), toJSON(b.At)
	}
	return nil
}

// floorIsIntact reports whether the floor is still among the messages that the
// bookmark saw. A stream that lost its tail, in a crash or a restore, gives their numbers to new ones.
func (b bookmark) floorIsIntact(ctx context.Context, to *link, stream jetstream.StreamInfo) (bool, error) {
	if b.At.IsZero() { // a server before 2.10 tells no time
		return b.Floor <= stream.State.LastSeq, nil
	}
	found, err := api[struct{ Message struct{ Time time.Time } }](ctx, to, "STREAM.MSG.GET."+stream.Config.Name,
		toJSON(settings{"seq": toJSON(b.Floor), "next_by_subj": toJSON(everySubject)}))
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return false, nil
	case errors.Is(err, nats.ErrPermissionViolation):
		return b.Floor <= stream.State.LastSeq, nil
	default:
		return !found.Message.Time.After(b.At), err
	}
}

// bookmarkKeeper keeps one listener's bookmark in memory, and in the store if that is able to.
type bookmarkKeeper struct {
	name    string
	store   durability.Bookmarks
	timeout time.Duration
	log     *slog.Logger

	latest bookmark
	// saved is the last bookmark that the store took, without its time.
	saved     []byte
	condition broker.Condition
}

func newBookmarkKeeper(l *listener) *bookmarkKeeper {
	k := &bookmarkKeeper{name: "nats:" + l.Name(), timeout: l.transport.options.Timeout, log: l.Host.Log.With("listener", l.Name())}
	if len(k.name) > text.MaxName {
		k.name = fmt.Sprintf("nats:%x", sha256.Sum256([]byte(l.Name())))
	}
	k.store, _ = ability.Find[durability.Bookmarks](l.transport.bus.Store())
	return k
}

// load returns the later of the store's bookmark and this instance's. It is zero if there is neither.
func (k *bookmarkKeeper) load(ctx context.Context) (bookmark, error) {
	if k.store == nil {
		return k.latest, nil
	}
	var encoded []byte
	err := k.call(ctx, func(ctx context.Context) (err error) {
		encoded, err = k.store.Bookmark(ctx, k.name)
		return err
	})
	if err != nil && !errors.Is(err, durability.ErrNeedsMigration) {
		return bookmark{}, fmt.Errorf("read from the store where the consumer was: %w", err)
	}
	if len(encoded) == 0 {
		return k.latest, nil
	}
	var stored bookmark
	err = json.Unmarshal(encoded, &stored)
	if err != nil {
		k.log.Warn("a consumer's bookmark cannot be read, and is ignored", "error", err)
		return k.latest, nil
	}
	if k.latest.At.After(stored.At) {
		return k.latest, nil
	}
	return stored, nil
}

// save writes only a change. A failure is left for the next call, since an old bookmark costs only repeats.
func (k *bookmarkKeeper) save(ctx context.Context, mark bookmark) {
	k.latest = mark
	timeless := mark
	timeless.At = time.Time{}
	if k.store == nil || bytes.Equal(toJSON(timeless), k.saved) {
		return
	}
	err := k.call(ctx, func(ctx context.Context) error { return k.store.SaveBookmark(ctx, k.name, toJSON(mark)) })
	if err == nil {
		k.saved = toJSON(timeless)
	}
	firstFailure := k.condition.Set(err)
	if err != nil && firstFailure && ctx.Err() == nil && !errors.Is(err, durability.ErrNeedsMigration) {
		k.log.Warn("a consumer's position cannot be saved, and will be tried again", "error", err)
	}
}

// call bounds a call of the store, and survives a panic in the user's decorator.
func (k *bookmarkKeeper) call(ctx context.Context, operation func(context.Context) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, k.timeout)
	defer cancel()
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
		}
	}()
	return operation(ctx)
}
