.PHONY: chaos chaos-short

chaos:
	scripts/with-servers go run ./internal/chaos $(ARGS)

# With -race it reuses the packages that the tests compiled, and fails on a race in an instance.
chaos-short:
	scripts/with-servers go run -race ./internal/chaos -short -limit 10m $(ARGS)
