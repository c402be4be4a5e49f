module github.com/postern/postern/transports/debezium

go 1.26.0

require (
	github.com/jackc/pgx/v5 v5.13.0
	github.com/postern/postern v0.0.0-20270105204950-0a18086075fd
	github.com/postern/postern/internal/testsupport/kafkatest v0.0.0-20270105204953-b7815210af2a
	github.com/postern/postern/transports/kafka v0.0.0-20270105204953-e7fbd743f103
	github.com/stretchr/testify v1.11.1
	github.com/twmb/franz-go v1.22.4
	golang.org/x/sync v0.22.0
)

require (
	github.com/davecgh/go-spew v1.1.1 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.3 // indirect
	github.com/jmoiron/sqlx v1.3.1 // indirect
	github.com/klauspost/compress v1.20.5 // indirect
	github.com/pierrec/lz4/v4 v4.1.34 // indirect
	github.com/pmezard/go-difflib v1.0.0 // indirect
	github.com/postern/postern/internal/kafkawire v0.0.0-20270105204953-b7815210af2a // indirect
	github.com/twmb/franz-go/pkg/kadm v1.18.0 // indirect
	github.com/twmb/franz-go/pkg/kmsg v1.15.2 // indirect
	go.opentelemetry.io/otel v1.22.0 // indirect
	go.opentelemetry.io/otel/trace v1.22.0 // indirect
	golang.org/x/crypto v0.51.0 // indirect
	golang.org/x/text v0.41.0 // indirect
	golang.org/x/time v0.2.0 // indirect
	gopkg.in/yaml.v3 v3.0.1 // indirect
)
