package port

import (
	"github.com/gulobus/gulo/dedup"
	"github.com/gulobus/gulo/manifest"
)

// Describe returns the manifest's entry for an operation guarded by rules.
// sealed says that its claim commits with its effect.
func Describe(kind manifest.Kind, name string, rules dedup.Rules, sealed bool) manifest.Operation {
	operation := manifest.Operation{Kind: kind, Name: name, Guarantee: manifest.Unguarded}
	if rules.Kind == dedup.KindOff {
		return operation
	}
	operation.Policy = &manifest.Policy{
		Kind: rules.Kind, Window: manifest.Duration(rules.Window),
		Optional: rules.Optional, RejectChangedPayload: rules.RejectChangedPayload, AtMostOnce: rules.AtMostOnce,
		Scope: rules.Scope, AcrossCallers: rules.AcrossCallers, Wait: manifest.Duration(rules.Wait), Detach: rules.Detach,
	}
	if !rules.KeyFromMessage {
		operation.Policy.Header = rules.Header
	}
	switch {
	case rules.AtMostOnce:
		operation.Guarantee = manifest.AtMostOnce
	case sealed:
		operation.Guarantee = manifest.ExactlyOnce
	case rules.SealedByRoute && kind != manifest.KindHandler:
		operation.Guarantee = manifest.ExactlyOnceWhenSealed
	default:
		operation.Guarantee = manifest.AtLeastOnce
	}
	return operation
}
