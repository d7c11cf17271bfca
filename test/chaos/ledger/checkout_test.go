package ledger_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/gulobus/gulo/test/chaos/ledger"
)

func TestEachFlawOfACheckoutIsFound(t *testing.T) {
	sold := []ledger.Move{ledger.Ordered, ledger.Reserved, ledger.Charged, ledger.Shipped}
	flaws := new(ledger.History).Check(ledger.Books{Checkouts: []ledger.Checkout{
		{Key: "sold", Finished: true, Remarks: 2, Moves: sold},
		{Key: "sold out", Undone: true, Remarks: 2, Moves: sold[:1]},
		{Key: "refunded", Undone: true, Remarks: 2, Moves: append(sold[:3:3], ledger.Released, ledger.Refunded)},
		{Key: "running", Remarks: 2, Moves: sold[:2]},
		{Key: "charged twice", Finished: true, Remarks: 2, Moves: append(sold[:4:4], ledger.Charged)},
		{Key: "overtaken", Undone: true, Remarks: 2, Moves: sold[:2]},
		{Key: "unshipped", Finished: true, Remarks: 2, Moves: sold[:3]},
		{Key: "a remark short", Finished: true, Remarks: 1, Moves: sold},
		{Key: "a member short", Finished: true, Remarks: 2, Moves: append(sold[:4:4], ledger.Wrapped)},
	}})
	assert.Equal(t, ledger.Flaws{
		ledger.Unended: {"running"}, ledger.MoveDoubled: {"charged twice"},
		ledger.Unbalanced: {"overtaken", "unshipped"}, ledger.StateLost: {"a remark short", "a member short"},
	}, flaws)
}
