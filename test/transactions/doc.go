// Package transactions tests handlers' and routes' transactions as users meet
// them: through a bus, on real databases, with the libraries that they use.
package transactions
