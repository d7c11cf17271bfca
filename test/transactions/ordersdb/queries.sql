-- name: CreateOrder :one
INSERT INTO orders (note) VALUES ($1) RETURNING note;

-- name: ListOrders :many
SELECT note FROM orders ORDER BY note;
