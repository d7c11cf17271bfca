package gulonats

import (
	"encoding/json"
	"slices"
)

// namingKey is the entry of a consumer's metadata that holds its [naming]. Other builds read it.
const namingKey = "gulo.names"

// namingRule says what one build takes the messages of a filter for.
type namingRule struct {
	Subject string `json:"subject"`
	// Name is the type given to As. It is empty where messages name themselves.
	Name string `json:"name,omitempty"`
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

// expect returns the only type that a message may be, or "" if its header
// decides. own are this build's rules, and named is what the header says.
func (n naming) expect(own naming, subject, named string) string {
	matching := slices.DeleteFunc(slices.Clone(n.with(own)), func(rule namingRule) bool { return !covers(rule.Subject, subject) })
	if named != "" {
		if slices.ContainsFunc(matching, func(rule namingRule) bool { return rule.Name == "" || rule.Name == named }) {
			return ""
		}
		return own[0].Name
	}
	// This build's rule wins, unless a later build has singled out a part of its subjects.
	var chosen namingRule
	chosenIsOwn := false
	for _, rule := range matching {
		isOwn := slices.Contains(own, rule)
		narrower := rule.Subject != chosen.Subject && covers(chosen.Subject, rule.Subject)
		if rule.Name != "" && (isOwn || !chosenIsOwn || narrower) {
			chosen, chosenIsOwn = rule, isOwn
		}
	}
	return chosen.Name
}
