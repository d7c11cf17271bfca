// Package together holds the tests of features in pairs. A pair works, or is refused with an error that names both.
package together
