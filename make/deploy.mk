.PHONY: migration-check registry-cost

ROWS ?= 1000000

# The tests run both of these in a small form.
migration-check:
	scripts/with-servers go test ./test/system -count 1 -timeout 30m -v -run 'TestBesideTheFirstRelease/migration' -rows $(ROWS)

registry-cost:
	scripts/with-servers go test ./test/system -count 1 -v -run TestAHundredInstances -count-for 60s
