// Drives kafka-go, at the version in go.mod or in old-kafka-go.mod.
package main

import (
	"context"
	"log"
	"time"

	"github.com/segmentio/kafka-go"

	"klamm.test/drivers/contract"
)

func main() { contract.Run(produce, consume) }

func produce(options contract.Options, records []contract.Record) error {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(options.Bootstrap),
		Topic:        options.Topic,
		RequiredAcks: kafka.RequireAll,
		BatchTimeout: 10 * time.Millisecond,
		Balancer:     kafka.BalancerFunc(func(m kafka.Message, _ ...int) int { return m.Partition }),
	}
	defer writer.Close()
	if err := writer.Compression.UnmarshalText([]byte(options.Codec)); err != nil {
		return err
	}
	var messages []kafka.Message
	for _, r := range records {
		message := kafka.Message{Partition: int(r.Partition), Time: time.UnixMilli(r.Timestamp), Key: r.Key, Value: r.Value}
		for _, header := range r.Headers {
			message.Headers = append(message.Headers, kafka.Header{Key: header[0], Value: []byte(header[1])})
		}
		messages = append(messages, message)
	}
	return writer.WriteMessages(context.Background(), messages...)
}

func consume(inputOpen context.Context, options contract.Options) error {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:           []string{options.Bootstrap},
		Topic:             options.Topic,
		GroupID:           options.Group,
		SessionTimeout:    contract.Session,
		HeartbeatInterval: contract.Heartbeat,
		CommitInterval:    contract.CommitInterval,
		MaxWait:           contract.FetchWait,
		JoinGroupBackoff:  contract.Heartbeat,
		ErrorLogger:       log.Default(),
	})
	for inputOpen.Err() == nil {
		m, err := reader.ReadMessage(inputOpen)
		if err != nil {
			log.Print(err)
			continue
		}
		record := contract.Record{Partition: int32(m.Partition), Offset: m.Offset, Timestamp: m.Time.UnixMilli(), Key: m.Key, Value: m.Value}
		for _, header := range m.Headers {
			record.Headers = append(record.Headers, [2]string{header.Key, string(header.Value)})
		}
		record.Print()
	}
	return reader.Close()
}
