package gulogrpc_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/gulobus/gulo/bus"
	"github.com/gulobus/gulo/internal/testkit/testbus"
	"github.com/gulobus/gulo/message"
	gulogrpc "github.com/gulobus/gulo/transports/grpc"
)

func TestOnlyTheFirstViolationsAreSent(t *testing.T) {
	invalid := message.Errorf(message.InvalidArgument, "no line is valid")
	for i := range 100_000 {
		invalid.Violations = append(invalid.Violations, message.Violation{Field: fmt.Sprintf("lines[%d]", i), Text: "is empty"})
	}
	refuse := func(context.Context, string) (string, error) { return "", invalid }
	for _, name := range []string{"proto-first", "code-first"} {
		style := styles[name]
		addr, err := style.serve(t, testbus.New(t, bus.Options{}), refuse, nil)
		require.NoError(t, err)
		_, err = echo{conn: dial(t, addr, gulogrpc.Retrier{}), json: style.json}.call(t.Context(), "Unary", "ok")
		assert.Equal(t, invalid.Violations[:20], message.Public(err).Violations, name)
	}
}
