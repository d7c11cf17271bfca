package queue

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gulobus/gulo/internal/port"
)

// Watch tells watch what becomes of each queued message, until stop is called.
func (s *Set) Watch(watch func(port.Event)) (stop func()) { return s.watchers.add(watch) }

// watchers are told what becomes of queued messages. Tests have them, and production pays one load.
type watchers struct {
	mu   sync.Mutex
	list atomic.Pointer[[]*func(port.Event)]
}

func (w *watchers) add(watch func(port.Event)) (remove func()) {
	w.change(func(list []*func(port.Event)) []*func(port.Event) { return append(list, &watch) })
	return func() {
		w.change(func(list []*func(port.Event)) []*func(port.Event) {
			return slices.DeleteFunc(list, func(other *func(port.Event)) bool { return other == &watch })
		})
	}
}

func (w *watchers) change(edit func([]*func(port.Event)) []*func(port.Event)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var list []*func(port.Event)
	if current := w.list.Load(); current != nil {
		list = slices.Clone(*current)
	}
	list = edit(list)
	w.list.Store(&list)
}

func (w *watchers) tell(event port.Event) {
	if list := w.list.Load(); list != nil {
		for _, watch := range *list {
			(*watch)(event)
		}
	}
}
