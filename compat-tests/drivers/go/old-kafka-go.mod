module klamm.test/drivers

go 1.26.0

require github.com/segmentio/kafka-go v0.4.47

require (
	github.com/klauspost/compress v1.15.9 // indirect
	// The release that kafka-go names rejects valid block checksums, which aiokafka writes.
	github.com/pierrec/lz4/v4 v4.1.33 // indirect
)
