// The drivers for sarama and kafka-go. CLIENT chooses between them.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
)

const (
	partitions      = 6
	replicas        = 3
	grownPartitions = 8
	retentionMs     = "3600000"
)

var (
	bootstrap    []string
	topic, group string
	stopping     context.Context
)

func main() {
	bootstrap, topic, group = strings.Split(os.Args[2], ","), os.Args[3], os.Args[4]
	stopping, _ = signal.NotifyContext(context.Background(), syscall.SIGTERM)
	clients := map[string]map[string]func(){"sarama": saramaCommands, "kafka-go": kafkaGoCommands}
	clients[os.Getenv("CLIENT")][os.Args[1]]()
}

// numbers returns what `produce` writes.
func numbers() (all []int) {
	first, count := must(strconv.Atoi(os.Args[5])), must(strconv.Atoi(os.Args[6]))
	for number := first; number < first+count; number++ {
		all = append(all, number)
	}
	return all
}

func sayAssigned[T int | int32](owned []T) {
	fmt.Println(strings.TrimSpace("assigned " + strings.Trim(fmt.Sprint(owned), "[]")))
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
