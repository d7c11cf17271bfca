package inspect_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/internal/inspect"
)

func TestAShapeDropsIDsAndKeepsWhatTellsCausesApart(t *testing.T) {
	for text, shape := range map[string]string{
		"": "",
		"order 8e03978e-abcd-43e8-bc93-6894a57f9324 not found.":       "order # not found.",
		"read tcp [::1]:5123->10.0.0.2:5432: reset after 1.5s":        "read tcp [::#]:#->#: reset after #",
		"charge ch_MtwBwLkdIwHuixatqPaZ of ann@example.com, deadbeef": "charge # of #, #",
		"POST /orders/17: status 503":                                 "POST /orders/#: status 503",
		"upstream returned 502 for order 502":                         "upstream returned 502 for order #",
		`violates "orders_customer_id_fkey" (SQLSTATE 23503)`:         `violates "orders_customer_id_fkey" (SQLSTATE 23503)`,
		"InvalidParameterValueException: größe \xff":                  "InvalidParameterValueException: größe \xff",
	} {
		assert.Equal(t, shape, inspect.Shape(text))
	}
}
