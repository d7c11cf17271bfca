// Package registry tells an instance what the other instances on its store can
// handle, so that two builds can run side by side.
//
// The store keeps only instances and their manifests. Which handlers are
// registered follows from those, in [View].
package registry

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gulobus/gulo/durability"
	"github.com/gulobus/gulo/internal/ability"
	"github.com/gulobus/gulo/internal/observe"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/manifest"
)

const (
	defaultGrace        = 5 * time.Minute
	defaultStoreTimeout = 5 * time.Second

	// A short grace shortens both intervals, so that it always spans beatsPerGrace heartbeats.
	longestHeartbeatInterval = 5 * time.Second
	longestPollInterval      = time.Second
	shortestInterval         = time.Millisecond
	beatsPerGrace            = 10

	// oldestViewToJudgeBy keeps an instance that cannot read from judging by what it read long ago.
	oldestViewToJudgeBy = 3 * longestHeartbeatInterval
)

// Options describes the instance that joins. Only Store is required.
type Options struct {
	Store durability.Store
	// Build names the program's version. The default is its VCS revision.
	Build    string
	Manifest manifest.Manifest
	// Grace is how long a handler counts as live after an instance last had it. The default is 5 minutes.
	Grace time.Duration
	// StoreTimeout bounds each use of the store. The default is 5 seconds.
	StoreTimeout time.Duration
	Observer     *observe.Observer
	// Changed is called after View, Paused, MayJudge or IsJudge has changed, but never by Join. It must not block.
	Changed func()
}

// Registry is one instance's membership. A nil Registry knows of nobody, and never judges.
type Registry struct {
	options  Options
	store    durability.Registry
	log      *slog.Logger
	self     durability.Instance
	declared atomic.Pointer[declaration]

	knowledge atomic.Pointer[knowledge]

	// readsBegun numbers the reads, so that a Refresh can tell whether one began after it was called.
	readsBegun atomic.Uint64
	// reading is a lock that heeds contexts. It guards the fields below.
	reading      chan struct{}
	lastGoodRead uint64
	manifests    manifestCache
	heartbeats   heartbeatHistory
}

// declaration is what the instance records of itself.
type declaration struct {
	instance durability.Instance
	manifest []byte
}

// knowledge is the outcome of one read of the roster.
type knowledge struct {
	snapshot          Snapshot
	view              *View
	mayJudge, isJudge bool
	// askedAt is on this process's clock, and only ever measures the knowledge's age.
	askedAt time.Time
}

// Join records the instance and reads the others. It returns nil and no error if
// the store has no registry, and wraps durability.ErrNeedsMigration if its schema
// is too old. Others store deliveries for the manifest's handlers from now on. What
// it retires counts only after [Registry.Confirm].
func Join(ctx context.Context, options Options) (*Registry, error) {
	store, ok := ability.Find[durability.Registry](options.Store)
	if !ok {
		return nil, nil //nolint:nilnil // A nil Registry is usable.
	}
	options.Grace = cmp.Or(options.Grace, defaultGrace)
	options.StoreTimeout = cmp.Or(options.StoreTimeout, defaultStoreTimeout)
	r := &Registry{options: options, store: store, log: slog.Default(), self: describeSelf(options), reading: make(chan struct{}, 1)}
	if options.Observer != nil {
		r.log = options.Observer.Log
	}

	untilStarted := options.Manifest
	untilStarted.Retired = nil
	err := r.declare(ctx, untilStarted)
	if err != nil {
		return nil, fmt.Errorf("join the registry of instances: %w", err)
	}
	_, err = r.read(ctx, always)
	if err != nil {
		r.leave(ctx)
		return nil, err
	}
	// A program that never runs long enough to judge would otherwise leave a row behind at each start.
	r.forgetReplaced(ctx)
	return r, nil
}

// Confirm is called once the start has succeeded. A build that never came up must not get messages discarded.
func (r *Registry) Confirm(ctx context.Context) error {
	if r == nil || len(r.options.Manifest.Retired) == 0 {
		return nil
	}
	err := r.declare(ctx, r.options.Manifest)
	if err != nil {
		return fmt.Errorf("record the retired handlers: %w", err)
	}
	return r.Refresh(ctx)
}

func (r *Registry) declare(ctx context.Context, served manifest.Manifest) error {
	encoded, err := json.Marshal(served)
	if err != nil {
		return fmt.Errorf("encode the manifest: %w", err)
	}
	instance, digest := r.self, sha256.Sum256(encoded)
	instance.ManifestID = hex.EncodeToString(digest[:16])
	r.declared.Store(&declaration{instance, encoded})
	return r.register(ctx)
}

func describeSelf(options Options) durability.Instance {
	host, _ := os.Hostname() // it is only shown, so it may be empty
	return durability.Instance{
		ID:                strings.ToLower(rand.Text()[:16]),
		Host:              text.Storable(host, text.MaxName),
		Build:             text.Storable(cmp.Or(options.Build, vcsRevision()), text.MaxName),
		HeartbeatInterval: min(max(options.Grace/beatsPerGrace, shortestInterval), longestHeartbeatInterval),
	}
}

func vcsRevision() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" {
			return setting.Value
		}
	}
	return info.Main.Version
}

// View returns what was read last. It takes no lock and makes no trip.
func (r *Registry) View() *View {
	if r == nil {
		return nil
	}
	return r.knowledge.Load().view
}

// MayJudge reports whether this instance's own heartbeat has been unbroken for a
// whole grace. Until then another's silence may be the store's fault.
func (r *Registry) MayJudge() bool {
	return r != nil && r.freshKnowledge().mayJudge
}

// IsJudge reports whether this instance may judge, and is the oldest that is
// running. For a moment there may be two judges, or none.
func (r *Registry) IsJudge() bool {
	return r != nil && r.freshKnowledge().isJudge
}

func (r *Registry) freshKnowledge() knowledge {
	known := r.knowledge.Load()
	if time.Since(known.askedAt) > min(longestGap(r.options.Grace), oldestViewToJudgeBy) {
		return knowledge{}
	}
	return *known
}

// ID returns the instance's own, or "" where there is no registry.
func (r *Registry) ID() string {
	if r == nil {
		return ""
	}
	return r.self.ID
}
