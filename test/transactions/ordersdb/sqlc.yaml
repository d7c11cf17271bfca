# Run `sqlc generate` here after a change.
version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: queries.sql
    gen:
      go:
        package: ordersdb
        out: .
        emit_prepared_queries: true
