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
    # From the top: cmd and samples; admin and console; transports; bus;
    # handlers; the stores; durability; dedup; message.
    depguard:
      rules:
        message:
          list-mode: lax
          files:
            - "${base-path}/message/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/dedup, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/durability, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/handlers, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/bus, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/transports, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/admin, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/console, desc: imports point down }
        dedup:
          list-mode: lax
          files:
            - "${base-path}/dedup/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/durability, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/handlers, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/bus, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/transports, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/admin, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/console, desc: imports point down }
        durability:
          list-mode: lax
          files:
            - "${base-path}/durability/*.go"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/durability/, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/handlers, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/bus, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/transports, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/admin, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/console, desc: imports point down }
        stores:
          list-mode: lax
          files:
            - "${base-path}/durability/*/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/handlers, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/bus, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/transports, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/admin, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/console, desc: imports point down }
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
        handlers:
          list-mode: lax
          files:
            - "${base-path}/handlers/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/bus, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/transports, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/admin, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/console, desc: imports point down }
        bus:
          list-mode: lax
          files:
            - "${base-path}/bus/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/transports, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/admin, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/console, desc: imports point down }
        transports:
          list-mode: lax
          files:
            - "${base-path}/transports/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/admin, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/console, desc: imports point down }
        grpc:
          list-mode: lax
          files:
            - "${base-path}/transports/grpc/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/transports/http, desc: imports never point sideways }
            - { pkg: github.com/gulobus/gulo/transports/nats, desc: imports never point sideways }
        http:
          list-mode: lax
          files:
            - "${base-path}/transports/http/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/transports/grpc, desc: imports never point sideways }
            - { pkg: github.com/gulobus/gulo/transports/nats, desc: imports never point sideways }
        nats:
          list-mode: lax
          files:
            - "${base-path}/transports/nats/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/transports/grpc, desc: imports never point sideways }
            - { pkg: github.com/gulobus/gulo/transports/http, desc: imports never point sideways }
        no-store:
          list-mode: lax
          files:
            - "${base-path}/handlers/**"
            - "${base-path}/bus/**"
            - "${base-path}/transports/**"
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
            - "${base-path}/admin/**"
            - "${base-path}/console/**"
            - "!$test"
          deny:
            - { pkg: github.com/gulobus/gulo/cmd, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/samples, desc: imports point down }
            - { pkg: github.com/gulobus/gulo/internal/testkit/testenv, desc: it is for tests }

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
