package ledger

import "slices"

// A Move is one committed change to an order's stock, money or parcel.
type Move string

// The moves.
const (
	Ordered   Move = "ordered"
	Reserved  Move = "reserved"
	Released  Move = "released"
	Charged   Move = "charged"
	Refunded  Move = "refunded"
	Wrapped   Move = "wrapped"
	Unwrapped Move = "unwrapped"
	Shipped   Move = "shipped"
)

// Checkout is how an order's process ended, and all that it did.
type Checkout struct {
	Key string
	// Finished and Undone are both false for one that has not ended.
	Finished, Undone bool
	Moves            []Move
	// Remarks and Wrapped are its state. Each order has two remarks.
	Remarks int
	Wrapped bool
}

// The flaws of checkouts.
const (
	Unended     Flaw = "checkouts that are neither finished nor fully undone"
	MoveDoubled Flaw = "checkouts that made a move twice"
	Unbalanced  Flaw = "checkouts whose stock or money does not add up"
	StateLost   Flaw = "checkouts whose state lost or doubled a change"
)

// Made reports whether the checkout made that move.
func (c Checkout) Made(move Move) bool { return slices.Contains(c.Moves, move) }

func (f Flaws) checkCheckouts(checkouts []Checkout) {
	for _, c := range checkouts {
		f.addIf(!c.Finished && !c.Undone, Unended, c.Key)
		f.addIf(len(slices.Compact(slices.Sorted(slices.Values(c.Moves)))) != len(c.Moves), MoveDoubled, c.Key)
		f.addIf(c.Remarks != 2 || c.Wrapped != c.Made(Wrapped), StateLost, c.Key)
		kept := c.Made(Reserved) && c.Made(Charged) && c.Made(Shipped) && !c.Made(Released) && !c.Made(Refunded) && !c.Made(Unwrapped)
		givenBack := c.Made(Reserved) == c.Made(Released) && c.Made(Charged) == c.Made(Refunded) && c.Made(Wrapped) == c.Made(Unwrapped) && !c.Made(Shipped)
		f.addIf(!c.Made(Ordered) || (c.Finished && !kept) || (c.Undone && !givenBack), Unbalanced, c.Key)
	}
}
