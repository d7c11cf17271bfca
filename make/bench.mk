.PHONY: bench bench-short bench-chart

# Only results reach standard output, so that it can be redirected to a file.
bench:
	@go -C bench build -o ../bin/bench .
	@scripts/with-servers bin/bench $(ARGS)

bench-short:
	go -C bench test -race ./...
	scripts/with-servers go -C bench run -race . -short

# The file holds the lines of `make -s bench ARGS='-json -scenario all'`.
bench-chart:
	go -C bench run ./chart <docs/performance.jsonl >docs/performance.svg
	grep '"scenario":"deferred","callers":64,' docs/performance.jsonl | go -C bench run ./chart >docs/deferred.svg
