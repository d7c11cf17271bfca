package main

import (
	"database/sql"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"

	"gorm.io/gorm"

	"github.com/gulobus/gulo/durability/postgres"
)

const maxBodyBytes = 1 << 16

// Payment is an amount paid into an account.
type Payment struct {
	ID      int64  `json:"id"`
	Account string `json:"account"`
	Cents   int64  `json:"cents"`
}

// payments is the existing service. It has gained the field store, and the call of SQLSeal.
type payments struct {
	db    *gorm.DB
	store *postgres.Store
}

func (p payments) create(w http.ResponseWriter, r *http.Request) {
	payment, err := readPayment(w, r)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}

	// snippet:start seal
	err = p.db.WithContext(r.Context()).Transaction(func(tx *gorm.DB) error {
		if err := tx.Create(&payment).Error; err != nil {
			return err
		}
		return p.store.SQLSeal(r.Context(), sqlTx(tx)) // the new line
	})
	// snippet:end
	if err != nil {
		slog.ErrorContext(r.Context(), "the payment failed", "error", err)
		http.Error(w, "the payment failed: retry it with the same key", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(payment) // a client that has gone gets it on its retry
}

func readPayment(w http.ResponseWriter, r *http.Request) (Payment, error) {
	var asked Payment
	err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBodyBytes)).Decode(&asked)
	if err == nil && (asked.Account == "" || asked.Cents <= 0) {
		err = errors.New(`a payment needs an "account", and "cents" above 0`)
	}
	return Payment{Account: asked.Account, Cents: asked.Cents}, err
}

// snippet:start sqltx

// sqlTx returns the *sql.Tx under a GORM transaction. Outside one it returns nil, which SQLSeal refuses.
func sqlTx(tx *gorm.DB) *sql.Tx {
	pool := tx.Statement.ConnPool
	if prepared, ok := pool.(*gorm.PreparedStmtTX); ok {
		pool = prepared.Tx
	}
	found, _ := pool.(*sql.Tx)
	return found
}

// snippet:end
