package transactions

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormpostgres "gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/gulobus/gulo/durability/postgres"
)

// snippet:start gorm

// inHandler returns db on the handler's transaction.
func inHandler(ctx context.Context, db *gorm.DB) (*gorm.DB, error) {
	tx, err := postgres.SQLTx(ctx)
	if err != nil {
		return nil, err
	}
	db = db.WithContext(ctx) // a copy, so the next line leaves the original alone
	db.Statement.ConnPool = tx
	return db, nil
}

// snippet:end

type Customer struct {
	ID        int64
	Name      string `gorm:"unique"`
	Cards     []Card
	CreatedAt time.Time
	DeletedAt gorm.DeletedAt
}

type Card struct {
	ID, CustomerID int64
	Number         string
}

// AfterCreate writes an order, which is what the shop counts.
func (c *Customer) AfterCreate(tx *gorm.DB) error {
	if c.Name == "refused" {
		return errDeclined
	}
	return tx.Exec(`INSERT INTO orders VALUES (?)`, c.Name).Error
}

func openGORM(t *testing.T, s *shop, prepare bool) *gorm.DB {
	db, err := gorm.Open(gormpostgres.New(gormpostgres.Config{Conn: s.db}), &gorm.Config{PrepareStmt: prepare, Logger: logger.Discard})
	require.NoError(t, err)
	return db
}

func withGORM(db *gorm.DB, use func(*gorm.DB) error) body {
	return func(ctx context.Context) error {
		tx, err := inHandler(ctx, db)
		if err != nil {
			return err
		}
		return use(tx)
	}
}

func TestGORMWritesInTheHandlersTransaction(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	require.NoError(t, openGORM(t, s, false).AutoMigrate(&Customer{}, &Card{}))

	work := func(tx *gorm.DB) error {
		kept := Customer{Name: "kept", Cards: []Card{{Number: "1"}, {Number: "2"}}}
		require.NoError(t, tx.Create(&kept).Error)
		require.NoError(t, tx.Model(&kept).Association("Cards").Append(&Card{Number: "3"}))
		require.NoError(t, tx.Transaction(func(tx *gorm.DB) error {
			assert.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error {
				return errors.Join(tx.Create(&Customer{Name: "undone"}).Error, errDeclined)
			}), errDeclined)
			assert.ErrorIs(t, tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&Customer{Name: "refused"}).Error }), errDeclined)
			assert.ErrorContains(t, tx.Transaction(func(tx *gorm.DB) error { return tx.Create(&Customer{Name: "kept"}).Error }), "23505")
			return tx.CreateInBatches([]Customer{{Name: "a"}, {Name: "b"}}, 1).Error
		}))
		require.NoError(t, tx.Where("name = ?", "b").Delete(&Customer{}).Error)
		assert.ErrorIs(t, tx.First(&Customer{}, "name = ?", "b").Error, gorm.ErrRecordNotFound)

		var found Customer
		require.NoError(t, tx.Preload("Cards").First(&found, kept.ID).Error)
		assert.Len(t, found.Cards, 3)
		assert.WithinDuration(t, kept.CreatedAt, found.CreatedAt, time.Microsecond)
		assert.Zero(t, s.count("customers"), "visible before the commit")
		return nil
	}
	preparingSession := func(tx *gorm.DB) error { return work(tx.Session(&gorm.Session{PrepareStmt: true})) }

	for name, handle := range map[string]body{
		"by default":                    withGORM(openGORM(t, s, false), work),
		"with PrepareStmt":              withGORM(openGORM(t, s, true), work),
		"with PrepareStmt in a session": withGORM(openGORM(t, s, false), preparingSession),
	} {
		t.Log(name)
		assert.EqualError(t, s.fails(thenDeclining(handle)), errDeclined.Error())
		assert.Zero(t, s.count("customers")+s.count("cards"))
		s.commits(handle, "kept", "a", "b")
		assert.Equal(t, []int{3, 3}, []int{s.count("customers"), s.count("cards")})
		s.exec(`DELETE FROM cards; DELETE FROM customers`)
	}
}

func TestGORMsStatementsFromItsOwnPoolNeverWriteOutsideTheTransaction(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	db := openGORM(t, s, true)
	insert := func(db *gorm.DB) error { return db.Exec(`INSERT INTO orders VALUES (?)`, "note").Error }
	require.NoError(t, insert(db)) // prepared on the pool
	s.exec(`DELETE FROM orders`)

	s.commits(withGORM(db, insert), "note")
	assert.ErrorContains(t, s.fails(withGORM(db, func(tx *gorm.DB) error {
		return insert(tx.Session(&gorm.Session{PrepareStmt: true}))
	})), "statement from different database")
	assert.NoError(t, insert(db), "the original is still on its pool")
}

func TestGORMsBeginAndCommitCannotEndTheTransaction(t *testing.T) {
	t.Parallel()
	s := postgresShop(t).start()
	err := s.fails(withGORM(openGORM(t, s, false), func(tx *gorm.DB) error {
		require.NoError(t, tx.Exec(`INSERT INTO orders VALUES ('note')`).Error)
		own := tx.Begin()
		assert.ErrorIs(t, own.Error, gorm.ErrInvalidTransaction)
		own.Commit()
		return nil
	}))
	assert.ErrorContains(t, err, "a handler cannot end its transaction")
}
