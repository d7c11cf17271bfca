package gulonats

import (
	"encoding/json"
	"slices"

	"github.com/gulobus/gulo/internal/broker"
)

// namingKey is the entry of a consumer's metadata that holds its [naming]. Other builds read it.
const namingKey = "gulo.names"

// namingRule says what one build takes the messages of a filter for.
type namingRule struct {
	Subject string `json:"subject"`
	// Name is the type given to As. It is empty where messages name themselves.
	Name    string `json:"name,omitempty"`
	Trusted bool   `json:"trusted,omitempty"`
}

// naming holds the rules of every build that has shared a consumer, oldest
// first. Any of them may be given a message that was meant for another.
type naming []namingRule

func namingIn(metadata map[string]string) (rules naming) {
	_ = json.Unmarshal([]byte(metadata[namingKey]), &rules) // what cannot be read is written again
	return rules
}

func (n naming) with(added naming) naming {
	for _, rule := range added {
		if !slices.Contains(n, rule) {
			n = append(slices.Clip(n), rule)
		}
	}
	return n
}

// expect says what to take a message for. own are this build's rules, and named
// is what the message's header says. If no rule takes the message, it is left to be refused.
func (n naming) expect(own naming, subject, named string) (_ broker.Expectation, taken bool) {
	// Of the rules that take it, this build's wins, unless a later build has singled out a part of its subjects.
	var chosen namingRule
	chosenIsOwn, allTrust := false, true
	for _, rule := range n.with(own) {
		if !rule.takes(subject, named) {
			continue
		}
		taken, allTrust = true, allTrust && rule.Trusted
		isOwn := slices.Contains(own, rule)
		singlesOut := named == "" && rule.Name != chosen.Name && rule.Subject != chosen.Subject && covers(chosen.Subject, rule.Subject)
		if isOwn || !chosenIsOwn || singlesOut {
			chosen, chosenIsOwn = rule, isOwn
		}
	}
	switch {
	case !taken && named == "":
		return broker.Expectation{Trusted: own[0].Trusted}, false
	case !taken:
		return broker.Expectation{Name: own[0].Name, Trusted: own[0].Trusted}, false
	case chosenIsOwn:
		return broker.Expectation{Name: chosen.Name, Trusted: chosen.Trusted}, true
	default: // this build's trust is for its own subjects
		return broker.Expectation{Name: chosen.Name, Trusted: allTrust}, true
	}
}

func (r namingRule) takes(subject, named string) bool {
	if named == "" {
		return r.Name != "" && covers(r.Subject, subject)
	}
	return (r.Name == "" || r.Name == named) && covers(r.Subject, subject)
}
