// Drives franz-go.
package main

import (
	"context"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"klamm.test/drivers/contract"
)

func main() { contract.Run(produce, consume) }

func produce(options contract.Options, records []contract.Record) error {
	codecs := map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	client, err := kgo.NewClient(
		kgo.SeedBrokers(options.Bootstrap),
		kgo.DefaultProduceTopic(options.Topic),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchCompression(codecs[options.Codec]),
	)
	if err != nil {
		return err
	}
	defer client.Close()
	var messages []*kgo.Record
	for _, r := range records {
		message := &kgo.Record{Partition: r.Partition, Timestamp: time.UnixMilli(r.Timestamp), Key: r.Key, Value: r.Value}
		for _, header := range r.Headers {
			message.Headers = append(message.Headers, kgo.RecordHeader{Key: header[0], Value: []byte(header[1])})
		}
		messages = append(messages, message)
	}
	return client.ProduceSync(context.Background(), messages...).FirstErr()
}

func consume(inputOpen context.Context, options contract.Options) error {
	settings := []kgo.Opt{
		kgo.SeedBrokers(options.Bootstrap),
		kgo.ConsumerGroup(options.Group),
		kgo.ConsumeTopics(options.Topic),
		kgo.SessionTimeout(contract.Session),
		kgo.HeartbeatInterval(contract.Heartbeat),
		kgo.AutoCommitInterval(contract.CommitInterval),
		kgo.FetchMaxWait(contract.FetchWait),
	}
	if !options.Cooperative {
		settings = append(settings, kgo.Balancers(kgo.RangeBalancer()))
	}
	if options.Instance != "" {
		settings = append(settings, kgo.InstanceID(options.Instance))
	}
	client, err := kgo.NewClient(settings...)
	if err != nil {
		return err
	}
	defer client.Close()
	for inputOpen.Err() == nil {
		fetches := client.PollFetches(inputOpen)
		fetches.EachError(func(_ string, _ int32, err error) { log.Print(err) })
		fetches.EachRecord(func(m *kgo.Record) {
			record := contract.Record{Partition: m.Partition, Offset: m.Offset, Timestamp: m.Timestamp.UnixMilli(), Key: m.Key, Value: m.Value}
			for _, header := range m.Headers {
				record.Headers = append(record.Headers, [2]string{header.Key, string(header.Value)})
			}
			record.Print()
		})
	}
	return nil
}
