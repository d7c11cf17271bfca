package gulonats

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/manifest"
	"github.com/gulobus/gulo/message"
)

const minAckWait = 100 * time.Millisecond

// findings collects the problems of one part of the configuration.
type findings struct {
	of  string
	all *[]error
}

func (f findings) add(err error) {
	if err != nil {
		*f.all = append(*f.all, fmt.Errorf("NATS %s: %w", f.of, err))
	}
}

func (f findings) addIf(wrong bool, format string, args ...any) {
	if wrong {
		f.add(fmt.Errorf(format, args...))
	}
}

func (t attached) Check() (operations []manifest.Operation, errs []error) {
	t.checkOptions(findings{"options", &errs})
	for _, r := range t.relays {
		findings{"route to " + r.subject, &errs}.add(checkSubject(r.subject, false))
	}
	for _, r := range t.remotes {
		t.checkRequestSubject(findings{"remote " + r.subject, &errs}, r.subject, false)
	}
	for i, l := range t.listeners {
		found := findings{"listener " + l.Name(), &errs}
		found.addIf(slices.ContainsFunc(t.listeners[:i], func(other *listener) bool { return other.Name() == l.Name() }),
			"it is declared twice: give each listener a consumer of its own")
		operations = append(operations, l.check(found))
	}
	for i, r := range t.responders {
		found := findings{"responder " + r.subject, &errs}
		found.addIf(slices.ContainsFunc(t.responders[:i], func(other *responder) bool { return overlap(other.subject, r.subject) }),
			"its subject is served twice: give each message a subject of its own")
		operations = append(operations, r.check(found))
	}
	return operations, errs
}

func (t *Transport) checkOptions(found findings) {
	o, servers := t.options, 0
	for _, set := range []bool{o.URL != "", o.Conn != nil, o.InProcess != nil} {
		if set {
			servers++
		}
	}
	found.addIf(servers != 1, "set exactly one of URL, Conn and InProcess")
	found.addIf(o.Conn != nil && len(o.ConnectOptions) > 0, "ConnectOptions cannot apply to Conn, which is connected already: remove them")
	found.addIf(o.Timeout < 0 || o.RequestTimeout < 0 || o.MaxRequests < 0, "Timeout, RequestTimeout and MaxRequests cannot be negative")
	found.addIf(t.hasZeroEndpoint, "a zero Endpoint was given: make one with Route, Listen, Remote or Serve")
	seen := map[string]bool{}
	for _, config := range o.Streams {
		found.add(checkName("stream", config.Name))
		found.addIf(seen[config.Name], "stream %s is listed twice", config.Name)
		found.addIf(config.NoAck, "stream %s has NoAck, so no publish could be confirmed: remove it", config.Name)
		seen[config.Name] = true
		for _, subject := range config.Subjects {
			found.add(checkSubject(subject, true))
		}
	}
}

func (t *Transport) checkRequestSubject(found findings, subject string, wildcards bool) {
	found.add(checkSubject(subject, wildcards))
	stream := t.streams.covering(subject)
	found.addIf(stream != "", "stream %s covers the subject, and would answer its requests: choose a subject outside every stream", stream)
}

func (l *listener) check(found findings) manifest.Operation {
	b := l.transport.bus
	found.add(checkName("stream", l.Endpoint))
	found.add(checkName("consumer", l.Group))
	for _, subject := range l.subjects {
		found.add(checkSubject(subject, true))
	}
	found.addIf(b.Store() == nil, "the bus has no store for what it receives: set bus.Options.Store, or add postgres.Module or sqlite.Module")
	found.addIf(l.ackWait != 0 && l.ackWait < minAckWait, "its AckWait is under %s: raise it", minAckWait)
	found.addIf(l.existing && (len(l.subjects) > 0 || l.ackWait != 0 || l.inOrder),
		"an Existing consumer is never changed: remove Subjects, AckWait and InOrder, and set them where it is managed")

	operation := manifest.Operation{Kind: manifest.KindNATS, Name: l.Name(), Guarantee: manifest.Unguarded}
	if l.messageType != nil {
		err := b.Handles(l.messageType)
		found.add(err)
		if err != nil {
			return operation
		}
		l.messageName = nameOf(l.messageType)
	}
	for _, subject := range orEverySubject(l.subjects) {
		l.naming = l.naming.with(naming{{Subject: subject, Name: l.messageName, Trusted: l.trusted}})
	}
	l.bookmarks = newBookmarkKeeper(l)
	if l.messageType == nil {
		return operation
	}
	target, err := b.Target(l.messageType, nil, handler.Unary)
	if err != nil { // an event, whose subscribers each have an entry
		operation.Handler = l.messageName
		return operation
	}
	return target.Describe(manifest.KindNATS, l.Name(), dedup.Rules{}, target.Rules().Header)
}

func (r *responder) check(found findings) manifest.Operation {
	r.transport.checkRequestSubject(found, r.subject, true)
	target, err := r.transport.bus.Target(r.messageType, nil, handler.Unary)
	found.add(err)
	if err != nil {
		return manifest.Operation{}
	}
	r.messageName = nameOf(r.messageType)
	r.edge = &forward.Edge{Name: r.subject, Log: r.transport.host.Log, Target: target}
	r.edge.NeedsCaller = r.edge.Replays() && !r.anonymous
	found.addIf(r.edge.NeedsCaller && !r.trusted,
		"its handler replays stored replies, so callers must be told apart: add gulonats.Trusted(), or gulonats.Anonymous() if they may share replies")
	return target.Describe(manifest.KindNATS, r.subject, dedup.Rules{}, target.Rules().Header)
}

// nameOf takes a type that the bus has accepted.
func nameOf(messageType reflect.Type) string {
	name, _ := message.Name(reflect.Zero(messageType).Interface())
	return name
}

func checkName(of, name string) error {
	err := text.CheckName(name)
	if err != nil {
		return fmt.Errorf("the name of %s %q %w", of, name, err)
	}
	if strings.ContainsAny(name, `.*>/\ `) {
		return fmt.Errorf(`the name of %s %q cannot hold a space or any of . * > / \`, of, name)
	}
	return nil
}

func checkSubject(subject string, wildcards bool) error {
	if subject == "" {
		return errors.New("a subject is empty")
	}
	tokens := strings.Split(subject, ".")
	for i, token := range tokens {
		switch {
		case token == "" || strings.ContainsFunc(token, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }):
			return fmt.Errorf("subject %q must be words with single dots between them, and no white space", subject)
		case !wildcards && (token == "*" || token == ">"):
			return fmt.Errorf("subject %q is sent to, so it cannot hold a wildcard", subject)
		case token == ">" && i < len(tokens)-1:
			return fmt.Errorf("subject %q goes on after its >", subject)
		}
	}
	return nil
}
