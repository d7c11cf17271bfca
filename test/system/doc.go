// Package system holds the tests that span the bus, the stores and every transport.
package system
