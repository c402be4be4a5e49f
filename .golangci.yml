version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - fatcontext
    - gocritic
    - gosec
    - misspell
    - modernize
    - nilerr
    - noctx
    - nolintlint
    - revive
    - rowserrcheck
    - sloglint
    - spancheck
    - sqlclosecheck
    - thelper
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      rules:
        core:
          files: ["**/core/**", "!$test"]
          deny:
            - { pkg: github.com/twmb/franz-go, desc: core links no broker client }
            - { pkg: github.com/rabbitmq, desc: core links no broker client }
            - { pkg: github.com/redis, desc: core links no broker client }
            - { pkg: github.com/ThreeDotsLabs, desc: core does not link Watermill }
            - { pkg: go.opentelemetry.io/otel/sdk, desc: core links no telemetry SDK }
        watermill:
          files: ["**/transports/watermill/**", "!$test"]
          deny:
            - { pkg: github.com/IBM/sarama, desc: the bridge links no broker client }
            - { pkg: github.com/ThreeDotsLabs/watermill-, desc: the bridge links no broker client }
        decisions:
          files: ["**/internal/relay/*/**", "**/internal/relay/state.go", "**/internal/{failure,cursor,keyed,share}/**", "!$test"]
          deny:
            - { pkg: context$, desc: decisions take the time and wait for nothing }
            - { pkg: sync$, desc: decisions hold no lock }
            - { pkg: github.com/jackc/pgx, desc: decisions hold no SQL }
    errcheck:
      exclude-functions: # deferred after a commit, when they can only report that
        - (*database/sql.Tx).Rollback
        - (github.com/jackc/pgx/v5.Tx).Rollback
    exhaustive:
      default-signifies-exhaustive: true
    gosec:
      excludes:
        - G104 # unchecked errors are errcheck's job
        - G115 # fires on every integer conversion
        - G404 # math/rand serves jitter and seeded tests
    nolintlint:
      require-explanation: true
      require-specific: true
    thelper:
      test: { begin: false }
      tb: { begin: false, name: false }
  exclusions:
    presets: [std-error-handling]
    rules:
      # An error may start with the name of a field.
      - text: "ST1005: error strings should not be capitalized"
        linters: [staticcheck]
      - path: _test\.go$
        linters: [bodyclose, gosec, noctx, unparam]
      # These run programs and read files of their own choosing.
      - path: (^|/)(bench|test/chaos|internal/testsupport/testenv)/
        linters: [gosec]

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
