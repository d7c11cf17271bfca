.PHONY: install-check released-check api-check api-baseline

install-check:
	scripts/install-check

released-check:
	scripts/with-servers scripts/released-check

# With -race, apidiff reuses the packages that the tests compiled.
APIDIFF := GOFLAGS="$(GOFLAGS) -race" bin/apidiff -m
MODULE := github.com/gulobus/gulo

# Samples are no part of the API.
api-check: bin/apidiff
	@for release in api/*.apidiff; do \
		changes=$$($(APIDIFF) -incompatible $$release $(MODULE) 2>bin/apidiff.log) || { cat bin/apidiff.log; exit 1; }; \
		! echo "$$changes" | grep -v -e '^$$' -e '/samples/' || { echo "these changes would break programs written against $$release"; exit 1; }; \
	done

# Run it at each release, so that what was added is promised too.
api-baseline: api-check
	$(APIDIFF) -w api/baseline.apidiff $(MODULE)
