package bus

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/internal/fingerprint"
	"github.com/gulobus/gulo/internal/handler"
	"github.com/gulobus/gulo/internal/sagas"
	"github.com/gulobus/gulo/internal/work"
	"github.com/gulobus/gulo/message"
)

// conversion turns an older message into the type that a handler takes.
type conversion func(message.Message) (message.Message, error)

// bindUpgrades gives each older message a handler for each handler of the newest one that it leads to.
func (b binder) bindUpgrades(upgrades []handler.Definition) {
	byOld := map[reflect.Type]handler.Definition{}
	for _, upgrade := range upgrades {
		_, twice := byOld[valueType(upgrade.Message)]
		b.found.addIf(twice, "%s has two handlers.Upgrade: remove one", upgrade.Message)
		byOld[valueType(upgrade.Message)] = upgrade
	}
	for _, upgrade := range byOld {
		chain := []handler.Definition{upgrade}
		for len(chain) <= len(byOld) {
			next, more := byOld[valueType(chain[len(chain)-1].Upgrade.To)]
			if !more {
				break
			}
			chain = append(chain, next)
		}
		subject := "handlers.Upgrade of " + upgrade.Message.String()
		if len(chain) > len(byOld) {
			b.found.addIf(true, "%s: upgrades lead in a circle", subject)
			continue
		}
		b.found.add(subject, b.bindChain(chain))
	}
}

func (b binder) bindChain(chain []handler.Definition) error {
	old := chain[0].Message
	oldName, err := nameOf(old)
	if err != nil {
		return err
	}
	newest, err := b.routes.of(chain[len(chain)-1].Upgrade.To)
	switch {
	case err != nil:
		return err
	case newest.name == oldName:
		return fmt.Errorf("both types are named %q: give the newer one a name of its own", oldName)
	case len(newest.local())+len(newest.sagaOnly) == 0:
		return fmt.Errorf("%s has no handler: register one", newest.name)
	}
	for _, to := range slices.Concat(newest.local(), newest.sagaOnly) {
		if _, retired := b.routes.retired[operationOf(oldName, to.definition)]; !retired {
			b.bindUpgraded(old, to, converter(chain, to.definition.Message))
		}
	}
	return checkUpgradedScopes(b.routes.byName[oldName].local())
}

// checkUpgradedScopes finds the one clash that the claim engine cannot see, since
// it knows a handler whose key is read from the newer message only by that message.
func checkUpgradedScopes(ofOlder []*binding) error {
	for _, h := range ofOlder {
		if h.Handler.Claimed == nil {
			continue
		}
		scope, _ := h.scope()
		for _, rival := range ofOlder {
			rivalScope, guarded := rival.scope()
			if guarded && rival.Handler.Claimed == nil && rivalScope == scope {
				return fmt.Errorf("%s and %s would store their keys under %q, so only one of them would get each message: give each its own dedup.Scope",
					h.Operation, rival.Operation, scope)
			}
		}
	}
	return nil
}

// guardedForOlder describes to the claim engine the handler that passes an older message on to h.
func (h *binding) guardedForOlder(operation string) dedup.Operation {
	if h.definition.Policy.Rules().Scope != "" {
		operation = h.Operation // the two share their keys on purpose, and are no rivals
	}
	return dedup.Operation{Name: operation, Message: h.definition.Message}
}

func converter(chain []handler.Definition, to reflect.Type) conversion {
	return func(msg message.Message) (_ message.Message, err error) {
		for _, step := range chain {
			msg, err = work.Convert(msg, step.Message)
			if err != nil {
				return nil, err
			}
			msg = step.Upgrade.Convert(msg)
		}
		return work.Convert(msg, to)
	}
}

// bindUpgraded registers a handler again, under an older message's name. Its
// claims are those of the build that handled that message itself.
func (b binder) bindUpgraded(old reflect.Type, to *binding, upgrade conversion) {
	definition := to.definition
	definition.Message, definition.Batch = old, nil // a batch handler gets each older message alone
	if hook := definition.OnDead; hook != nil && hook.Message == to.definition.Message {
		definition.OnDead = &handler.DeadHook{Message: old, Handle: upgrading(hook.Handle, upgrade)}
	}
	if definition.Step.Has(sagas.LinkStep) {
		definition.Step = upgradedStep(*definition.Step, upgrade)
	}
	definition.Authorizers = []handler.Authorizer{{Message: old, Allow: admitUpgraded(to.definition.Authorizers, upgrade)}}
	var keyedBy *binding
	if definition.Policy.Rules().KeyFromMessage {
		keyedBy = to
	}
	h := b.bindHandler(definition, keyedBy)
	if h == nil {
		return
	}
	h.upgradesTo = to.Operation
	h.Handler.Handle = upgrading(h.Handler.Handle, upgrade) // around its middleware, which sees the newer message
	if to.Handler.Transactional {
		h.Handler.ImplyTransaction()
	}
	if keyedBy == nil {
		return
	}
	hash, err := fingerprint.For(old)
	if definition.Policy.Rules().Kind == dedup.KindIdempotent {
		b.found.add("handler "+h.Operation, err)
	}
	h.Handler.Claimed = func(call dedup.Call) dedup.Call {
		original := call.Message
		call.Fingerprint = func() ([32]byte, error) { return hash(original) }
		call.Message, _ = upgrade(original) // its admission has shown that it converts
		return call
	}
}

func upgradedStep(step handler.Step, upgrade conversion) *handler.Step {
	locate := step.Locate
	step.Locate = func(ctx context.Context, msg message.Message) (sagas.Identity, error) {
		upgraded, err := upgrade(msg)
		if err != nil {
			return sagas.Identity{}, err
		}
		return locate(ctx, upgraded)
	}
	return &step
}

func upgrading(handle handler.Func, upgrade conversion) handler.Func {
	return func(ctx context.Context, msg message.Message) (any, error) {
		upgraded, err := upgrade(msg)
		if err != nil {
			return nil, err
		}
		return handle(ctx, upgraded)
	}
}

func admitUpgraded(authorizers []handler.Authorizer, upgrade conversion) func(context.Context, message.Message) error {
	return func(ctx context.Context, msg message.Message) error {
		upgraded, err := upgrade(msg)
		if err == nil {
			err = work.Validate(upgraded)
		}
		for i := 0; err == nil && i < len(authorizers); i++ {
			err = authorizers[i].Allow(ctx, upgraded)
		}
		return err
	}
}
