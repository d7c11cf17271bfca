package gulonats

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/broker"
	"github.com/gulobus/gulo/internal/forward"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/text"
	"github.com/gulobus/gulo/manifest"
)

const minAckWait = 100 * time.Millisecond

func (t attached) Check() (operations []manifest.Operation, errs []error) {
	t.checkOptions(broker.FindingsOf("NATS options", &errs))
	for _, r := range t.relays {
		broker.FindingsOf("NATS route to "+r.subject, &errs).Add(checkSubject(r.subject, false))
	}
	for _, r := range t.remotes {
		t.checkRequestSubject(broker.FindingsOf("NATS remote "+r.subject, &errs), r.subject, false)
	}
	for i, l := range t.listeners {
		found := broker.FindingsOf("NATS listener "+l.Name(), &errs)
		found.AddIf(slices.ContainsFunc(t.listeners[:i], func(other *listener) bool { return other.Name() == l.Name() }),
			"it is declared twice: give each listener a consumer of its own")
		operations = append(operations, l.check(found))
	}
	for i, r := range t.responders {
		found := broker.FindingsOf("NATS responder "+r.subject, &errs)
		found.AddIf(slices.ContainsFunc(t.responders[:i], func(other *responder) bool { return overlap(other.subject, r.subject) }),
			"its subject is served twice: give each message a subject of its own")
		operations = append(operations, r.check(found))
	}
	return operations, errs
}

func (t *Transport) checkOptions(found broker.Findings) {
	o, servers := t.options, 0
	for _, set := range []bool{o.URL != "", o.Conn != nil, o.InProcess != nil} {
		if set {
			servers++
		}
	}
	found.AddIf(servers != 1, "set exactly one of URL, Conn and InProcess")
	found.AddIf(o.Conn != nil && len(o.ConnectOptions) > 0, "ConnectOptions cannot apply to Conn, which is connected already: remove them")
	found.AddIf(o.Timeout < 0 || o.RequestTimeout < 0 || o.MaxRequests < 0, "Timeout, RequestTimeout and MaxRequests cannot be negative")
	found.AddIf(t.hasZeroEndpoint, "a zero Endpoint was given: make one with Route, Listen, Remote or Serve")
	seen := map[string]bool{}
	for _, config := range o.Streams {
		found.Add(checkName("stream", config.Name))
		found.AddIf(seen[config.Name], "stream %s is listed twice", config.Name)
		found.AddIf(config.NoAck, "stream %s has NoAck, so no publish could be confirmed: remove it", config.Name)
		seen[config.Name] = true
		for _, subject := range config.Subjects {
			found.Add(checkSubject(subject, true))
		}
	}
}

func (t *Transport) checkRequestSubject(found broker.Findings, subject string, wildcards bool) {
	found.Add(checkSubject(subject, wildcards))
	stream := t.streams.covering(subject)
	found.AddIf(stream != "", "stream %s covers the subject, and would answer its requests: choose a subject outside every stream", stream)
}

func (l *listener) check(found broker.Findings) manifest.Operation {
	found.Add(checkName("stream", l.Endpoint))
	found.Add(checkName("consumer", l.Group))
	for _, subject := range l.subjects {
		found.Add(checkSubject(subject, true))
	}
	found.AddIf(l.ackWait != 0 && l.ackWait < minAckWait, "its AckWait is under %s: raise it", minAckWait)
	found.AddIf(l.existing && (len(l.subjects) > 0 || l.ackWait != 0 || l.inOrder),
		"an Existing consumer is never changed: remove Subjects, AckWait and InOrder, and set them where it is managed")

	operation, name := l.Describe(l.transport.bus, manifest.KindNATS, l.messageType, found)
	l.messageName = name
	for _, subject := range orEverySubject(l.subjects) {
		l.naming = l.naming.with(naming{{Subject: subject, Name: name, Trusted: l.trusted}})
	}
	l.bookmarks = newBookmarkKeeper(l)
	return operation
}

func (r *responder) check(found broker.Findings) manifest.Operation {
	r.transport.checkRequestSubject(found, r.subject, true)
	target, err := r.transport.bus.Target(r.messageType, nil, handler.Unary)
	found.Add(err)
	if err != nil {
		return manifest.Operation{}
	}
	r.messageName = broker.NameOf(r.messageType)
	r.edge = &forward.Edge{Name: r.subject, Log: r.transport.host.Log, Target: target}
	r.edge.NeedsCaller = r.edge.Replays() && !r.anonymous
	found.AddIf(r.edge.NeedsCaller && !r.trusted,
		"its handler replays stored replies, so callers must be told apart: add gulonats.Trusted(), or gulonats.Anonymous() if they may share replies")
	return target.Describe(manifest.KindNATS, r.subject, dedup.Rules{}, target.Rules().Header)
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
