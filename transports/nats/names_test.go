package gulonats

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAMessageIsTakenForWhatSomeBuildListensTo(t *testing.T) {
	oldOnA, oldOnAll := rule("a", "old"), rule(">", "old")
	for name, test := range map[string]struct {
		own                  namingRule
		shared               naming
		subject, named, want string
	}{
		"its own subject":                          {own: oldOnA, subject: "a", want: "old"},
		"another type on its own subject":          {own: oldOnA, shared: naming{rule("b", "new")}, subject: "a", named: "new", want: "old"},
		"a subject that nobody explains":           {own: oldOnA, subject: "b", want: ""},
		"a new build's subject":                    {own: oldOnA, shared: naming{oldOnA, rule("b.*", "new")}, subject: "b.1", want: "new"},
		"a new build's type":                       {own: oldOnA, shared: naming{oldOnA, rule("b", "new")}, subject: "b", named: "new", want: "new"},
		"a new build takes any type":               {own: oldOnA, shared: naming{oldOnA, rule(">", "")}, subject: "a", named: "new", want: ""},
		"a new build singles out a subject":        {own: oldOnAll, shared: naming{oldOnAll, rule("b", "new")}, subject: "b", want: "new"},
		"an earlier build singled out a subject":   {own: oldOnAll, shared: naming{rule("b", "gone"), oldOnAll}, subject: "b", want: "old"},
		"a new build retypes the same subject":     {own: oldOnA, shared: naming{oldOnA, rule("a", "new")}, subject: "a", want: "old"},
		"only another build can name this message": {own: rule(">", ""), shared: naming{oldOnA}, subject: "a", want: "old"},
	} {
		expected, _ := test.shared.expect(naming{test.own}, test.subject, test.named)
		assert.Equal(t, test.want, expected.Name, name)
	}
}

func TestTrustIsThatOfTheBuildWhoseSubjectItIs(t *testing.T) {
	trusting, wary := namingRule{Subject: "inside", Trusted: true}, namingRule{Subject: "outside"}
	shared := naming{trusting, wary}
	for _, own := range shared {
		for _, of := range shared {
			expected, taken := shared.expect(naming{own}, of.Subject, "any")
			assert.True(t, taken)
			assert.Equal(t, of.Trusted, expected.Trusted, "%s read by the build of %s", of.Subject, own.Subject)
		}
	}
	expected, _ := shared.expect(naming{{Subject: "inside"}}, "inside", "any")
	assert.False(t, expected.Trusted, "a build that has withdrawn its trust")
}

func rule(subject, name string) namingRule { return namingRule{Subject: subject, Name: name} }
