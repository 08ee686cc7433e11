// Package contract holds what the Go drivers share. The contract is in ../../README.md.
package contract

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"time"
)

const (
	Session        = 30 * time.Second
	Heartbeat      = 300 * time.Millisecond
	CommitInterval = 200 * time.Millisecond
	FetchWait      = 300 * time.Millisecond
)

type Options struct {
	Bootstrap, Topic, Codec, Group, Instance string
	Cooperative                              bool
}

// Text is a JSON string, or null when it is nil.
type Text []byte

func (t Text) MarshalJSON() ([]byte, error) {
	if t == nil {
		return []byte("null"), nil
	}
	return json.Marshal(string(t))
}

func (t *Text) UnmarshalText(text []byte) error {
	*t = append(Text{}, text...)
	return nil
}

type Record struct {
	Partition int32       `json:"partition"`
	Offset    int64       `json:"offset"`
	Timestamp int64       `json:"timestamp"`
	Key       Text        `json:"key"`
	Value     Text        `json:"value"`
	Headers   [][2]string `json:"headers"`
}

func (r Record) Print() {
	if r.Headers == nil {
		r.Headers = [][2]string{}
	}
	check(json.NewEncoder(os.Stdout).Encode(r))
}

// WhileInputIsOpen gives a context that ends with standard input.
func WhileInputIsOpen() context.Context {
	inputOpen, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, _ = io.Copy(io.Discard, os.Stdin)
	}()
	return inputOpen
}

// Run calls one of the two.
func Run(produce func(Options, []Record) error, consume func(context.Context, Options) error) {
	var options Options
	check(json.Unmarshal([]byte(os.Args[2]), &options))
	if os.Args[1] == "consume" {
		check(consume(WhileInputIsOpen(), options))
		return
	}
	var records []Record
	for lines := json.NewDecoder(os.Stdin); lines.More(); {
		var record Record
		check(lines.Decode(&record))
		records = append(records, record)
	}
	check(produce(options, records))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
