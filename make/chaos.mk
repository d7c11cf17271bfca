.PHONY: chaos chaos-short

chaos:
	scripts/with-servers go run ./test/chaos $(ARGS)

# With -race it reuses the packages that the tests compiled, and fails on a race in an instance.
chaos-short:
	scripts/with-servers go run -race ./test/chaos -short -limit 10m $(ARGS)
