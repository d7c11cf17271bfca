version: "2"

run:
  relative-path-mode: cfg

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - nolintlint
    - revive
    - unconvert
  disable:
    - govet # make lint runs go vet itself
  exclusions:
    presets:
      - std-error-handling
  settings:
    errcheck:
      exclude-functions:
        - (*database/sql.Tx).Rollback # deferred, it fails after every commit
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: context-keys-type
        - name: error-naming
        - name: error-return
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: receiver-naming
        - name: var-naming
    # From the top: cmd and samples; admin and console; transports and saga; internal/forward;
    # internal/broker; bus; internal/queue; internal/work and internal/registry;
    # handlers; the stores; durability; dedup; message. Each "below" rule keeps
    # one layer from all that lie under it.
    depguard:
      rules:
        below-admin-and-console:
          list-mode: lax
          files:
            - "${base-path}/saga/**"
            - "${base-path}/transports/**"
            - "${base-path}/internal/forward/**"
            - "${base-path}/internal/broker/**"
            - "${base-path}/bus/**"
            - "${base-path}/internal/queue/**"
            - "${base-path}/internal/work/**"
            - "${base-path}/internal/registry/**"
            - "${base-path}/handlers/**"
            - "${base-path}/durability/**"
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/admin, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/console, desc: imports point down }
        below-transports:
          list-mode: lax
          files:
            - "${base-path}/internal/forward/**"
            - "${base-path}/internal/broker/**"
            - "${base-path}/bus/**"
            - "${base-path}/internal/queue/**"
            - "${base-path}/internal/work/**"
            - "${base-path}/internal/registry/**"
            - "${base-path}/handlers/**"
            - "${base-path}/durability/**"
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/transports, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/saga, desc: imports point down }
        below-forward:
          list-mode: lax
          files:
            - "${base-path}/internal/broker/**"
            - "${base-path}/bus/**"
            - "${base-path}/internal/queue/**"
            - "${base-path}/internal/work/**"
            - "${base-path}/internal/registry/**"
            - "${base-path}/handlers/**"
            - "${base-path}/durability/**"
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/internal/forward, desc: imports point down }
        below-broker:
          list-mode: lax
          files:
            - "${base-path}/bus/**"
            - "${base-path}/internal/queue/**"
            - "${base-path}/internal/work/**"
            - "${base-path}/internal/registry/**"
            - "${base-path}/handlers/**"
            - "${base-path}/durability/**"
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/internal/broker, desc: imports point down }
        below-bus:
          list-mode: lax
          files:
            - "${base-path}/internal/queue/**"
            - "${base-path}/internal/work/**"
            - "${base-path}/internal/registry/**"
            - "${base-path}/handlers/**"
            - "${base-path}/durability/**"
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/bus, desc: imports point down }
        below-queue:
          list-mode: lax
          files:
            - "${base-path}/internal/work/**"
            - "${base-path}/internal/registry/**"
            - "${base-path}/handlers/**"
            - "${base-path}/durability/**"
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/internal/queue, desc: imports point down }
        below-work:
          list-mode: lax
          files:
            - "${base-path}/handlers/**"
            - "${base-path}/durability/**"
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/internal/work, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/internal/registry, desc: imports point down }
        below-handlers:
          list-mode: lax
          files:
            - "${base-path}/durability/**"
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/handlers, desc: imports point down }
        below-durability:
          list-mode: lax
          files:
            - "${base-path}/dedup/**"
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/durability, desc: imports point down }
        below-dedup:
          list-mode: lax
          files:
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/dedup, desc: imports point down }
        below-stores:
          list-mode: lax
          files:
            - "${base-path}/durability/*.go"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/durability/, desc: imports point down }
        postgres:
          list-mode: lax
          files:
            - "${base-path}/durability/postgres/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/durability/sqlite, desc: imports never point sideways }
            - { pkg: github.com/gulobus/gulo/durability/redis, desc: imports never point sideways }
        sqlite:
          list-mode: lax
          files:
            - "${base-path}/durability/sqlite/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/durability/postgres, desc: imports never point sideways }
            - { pkg: github.com/gulobus/gulo/durability/redis, desc: imports never point sideways }
        redis:
          list-mode: lax
          files:
            - "${base-path}/durability/redis/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/durability/postgres, desc: imports never point sideways }
            - { pkg: github.com/gulobus/gulo/durability/sqlite, desc: imports never point sideways }
        grpc:
          list-mode: lax
          files:
            - "${base-path}/transports/grpc/**"
            - "!$test"
          allow:
            - github.com/gulobus/gulo/transports/grpc
            - github.com/gulobus/gulo/transports/internal
          deny:
            - { pkg: github.com/gulobus/gulo/transports, desc: imports never point sideways }
        http:
          list-mode: lax
          files:
            - "${base-path}/transports/http/**"
            - "!$test"
          allow:
            - github.com/gulobus/gulo/transports/http
            - github.com/gulobus/gulo/transports/internal
          deny:
            - { pkg: github.com/gulobus/gulo/transports, desc: imports never point sideways }
        kafka:
          list-mode: lax
          files:
            - "${base-path}/transports/kafka/**"
            - "!$test"
          allow:
            - github.com/gulobus/gulo/transports/kafka
          deny:
            - { pkg: github.com/gulobus/gulo/transports, desc: imports never point sideways }
        nats:
          list-mode: lax
          files:
            - "${base-path}/transports/nats/**"
            - "!$test"
          allow:
            - github.com/gulobus/gulo/transports/nats
          deny:
            - { pkg: github.com/gulobus/gulo/transports, desc: imports never point sideways }
        rabbitmq:
          list-mode: lax
          files:
            - "${base-path}/transports/rabbitmq/**"
            - "!$test"
          allow:
            - github.com/gulobus/gulo/transports/rabbitmq
          deny:
            - { pkg: github.com/gulobus/gulo/transports, desc: imports never point sideways }
        no-store:
          list-mode: lax
          files:
            - "${base-path}/handlers/**"
            - "${base-path}/bus/**"
            - "${base-path}/transports/**"
            - "${base-path}/saga/**"
            - "${base-path}/internal/{forward,broker,queue,work,registry,sagas}/**"
            - "!${base-path}/bus/bustest/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/durability/postgres, desc: a program links only the stores that it imports }
            - { pkg: github.com/gulobus/gulo/durability/sqlite, desc: a program links only the stores that it imports }
            - { pkg: github.com/gulobus/gulo/durability/redis, desc: a program links only the stores that it imports }
        no-frameworks:
          list-mode: lax
          files:
            - "${base-path}/message/**"
            - "${base-path}/dedup/**"
            - "${base-path}/durability/*.go"
            - "${base-path}/internal/fingerprint/**"
            - "${base-path}/transports/http/httpdedup/**"
            - "!$test"
          deny:
            - { pkg: github.com/danielgtaylor/huma, desc: the plain middleware must link without it }
            - { pkg: go.uber.org/fx, desc: the plain middleware must link without it }
            - { pkg: google.golang.org/grpc, desc: the plain middleware must link without it }
            - { pkg: github.com/gulobus/gulo/bus, desc: the plain middleware must link without it }
            - { pkg: github.com/gulobus/gulo/handlers, desc: the plain middleware must link without it }
            - { pkg: github.com/gulobus/gulo/transports/http$, desc: the plain middleware must link without it }
        library:
          list-mode: lax
          files:
            - "${base-path}/message/**"
            - "${base-path}/dedup/**"
            - "${base-path}/durability/**"
            - "${base-path}/handlers/**"
            - "${base-path}/bus/**"
            - "${base-path}/transports/**"
            - "${base-path}/saga/**"
            - "${base-path}/admin/**"
            - "${base-path}/console/**"
            - "${base-path}/internal/**"
            - "!${base-path}/internal/testkit/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/cmd, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/samples, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/internal/testkit, desc: it is for tests }
            - { pkg: github.com/gulobus/gulo/test, desc: it is for tests }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
