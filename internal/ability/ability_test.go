package ability_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/internal/ability"
)

type grouper interface{ Group() }

type internals struct{}

func (internals) Group() {}

type store struct{ ability.Private }

type (
	embedding  struct{ *store }
	unwrapping struct{ inner ability.Store }
	hiding     struct{ inner ability.Store }
)

func (u unwrapping) Unwrap() ability.Store { return u.inner }

func TestAPrivateAbilityReplacesNoMethodOfADecoratorWithoutUnwrap(t *testing.T) {
	own := &store{ability.Keep(internals{})}
	for _, c := range []struct {
		layer           ability.Store
		found, replaces bool
	}{
		{own, true, true},
		{unwrapping{own}, true, true},
		{embedding{own}, true, false},
		{hiding{own}, false, false},
	} {
		_, found := ability.Find[grouper](c.layer)
		_, replaces := ability.FindReplacement[grouper](c.layer)
		assert.Equal(t, []bool{c.found, c.replaces}, []bool{found, replaces}, "%T", c.layer)
	}
}
