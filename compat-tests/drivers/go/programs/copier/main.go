// Copies a topic in transactions, with franz-go: see programs/test_read_process_write.py.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

const recordsPerTransaction = 10

func main() {
	bootstrap, topic, output, transactionalID, name := os.Args[1], os.Args[2], os.Args[3], os.Args[4], os.Args[5]
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(bootstrap),
		kgo.TransactionalID(transactionalID),
		kgo.DefaultProduceTopic(output),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ConsumerGroup(topic),
		kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.SessionTimeout(3*time.Second),
		kgo.HeartbeatInterval(300*time.Millisecond),
		kgo.FetchMaxWait(100*time.Millisecond),
	)
	for err == nil {
		err = transact(context.Background(), session, name)
	}
	if !errors.Is(err, kerr.ProducerFenced) && !errors.Is(err, kerr.InvalidProducerEpoch) {
		log.Fatal(err)
	}
	fmt.Println("fenced")
}

func transact(ctx context.Context, session *kgo.GroupTransactSession, name string) error {
	if _, err := fmt.Scanf("begin\n"); err != nil {
		return err
	}
	if err := session.Begin(); err != nil {
		return err
	}
	var copies []*kgo.Record
	for len(copies) < recordsPerTransaction {
		fetches := session.PollRecords(ctx, recordsPerTransaction-len(copies))
		if err := fetches.Err(); err != nil {
			return err
		}
		fetches.EachRecord(func(input *kgo.Record) {
			copies = append(copies, &kgo.Record{Partition: input.Partition, Key: input.Value, Value: []byte(name)})
		})
	}
	if err := session.ProduceSync(ctx, copies...).FirstErr(); err != nil {
		return err
	}
	fmt.Println("open")

	var decision string
	if _, err := fmt.Scanln(&decision); err != nil {
		return err
	}
	committed, err := session.End(ctx, decision == "commit")
	if err != nil {
		return err
	}
	if committed {
		fmt.Println("committed")
	} else {
		fmt.Println("aborted")
	}
	return nil
}
