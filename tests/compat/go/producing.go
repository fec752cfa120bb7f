package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
)

// Messages that are delivered at once.
var producing = scenarios{
	"send_modes":           sendModes,
	"batches":              batches,
	"oversized_batch":      func(r *run) { refusedAsIllegal(newProducer(r.topic).SendSync(ctx, batch(r, 66)...)) },
	"zlib":                 compressed,
	"properties":           properties,
	"ordered_by_selector":  orderedBySelector,
	"ordered_in_one_queue": orderedInOneQueue,
	"request_reply":        requestReply,
	"traces":               traces,
}

// refusedAsIllegal checks a send that the broker must answer with code 13.
func refusedAsIllegal(_ *primitive.SendResult, err error) {
	that(err != nil && strings.Contains(err.Error(), "CODE: 13,"), "expected code 13, saw %v", err)
}

func sendModes(r *run) {
	r.send("sync")
	outcome := make(chan error, 1)
	finished := func(_ context.Context, result *primitive.SendResult, err error) {
		outcome <- attempt(func() { stored(result, err) })
	}
	check(r.producer.SendAsync(ctx, finished, r.message("async")))
	check(<-outcome)
	check(r.producer.SendOneWay(ctx, r.message("one-way")))

	in := r.open()
	in.awaitCount(3)
	equal("the queue", []string{"sync", "async", "one-way"}, in.drain())
}

// 64 of these messages are just under 4 MiB, and 65 are over.
func batch(r *run, count int) (messages []*primitive.Message) {
	for _, key := range numbered(0, count) {
		messages = append(messages, r.message(key+strings.Repeat(".", 65_300)).WithKeys([]string{key}))
	}
	return messages
}

func batches(r *run) {
	client := newProducer(r.topic)
	result := stored(client.SendSync(ctx, batch(r, 64)...))
	equal("the first offset", 0, result.QueueOffset)
	equal("offset ids", 64, len(strings.Split(result.OffsetMsgID, ",")))

	got := r.open().awaitCount(64)
	for i, sent := range batch(r, 64) {
		equal("the key", sent.GetKeys(), got[i].message.GetKeys())
		that(string(sent.Body) == got[i].text, "body %d changed", i)
	}
}

func compressed(r *run) {
	text := strings.Repeat("the same words again ", 10_000)
	r.send(text)
	got := r.open().awaitCount(1)[0]
	that(got.text == text, "the body changed")
	that(int(got.message.StoreSize) < len(text)/10, "stored as %d bytes", got.message.StoreSize)
}

func properties(r *run) {
	sent := map[string]string{"région": "杭州 🚀", "json": `{"a": [1]}`, "long": strings.Repeat("x", 20_000)}
	message := r.message("m").WithTag("标签").WithKeys([]string{"order-1", "customer-2"})
	message.Flag = 42
	for key, value := range sent {
		message.WithProperty(key, value)
	}
	result := r.sendMessage(message)

	got := r.open().awaitCount(1)[0].message
	equal("the tag", "标签", got.GetTags())
	equal("keys", "order-1 customer-2", strings.TrimSpace(got.GetKeys()))
	equal("the flag", 42, got.Flag)
	equal("the id", result.MsgID, got.MsgId)
	for key, value := range sent {
		equal(key, value, got.GetProperty(key))
	}
}

// A selectorFunc picks one of the queues.
type selectorFunc func(*primitive.Message, []*primitive.MessageQueue) *primitive.MessageQueue

func (f selectorFunc) Select(m *primitive.Message, queues []*primitive.MessageQueue, _ string) *primitive.MessageQueue {
	return f(m, queues)
}

// byFlag takes a message's flag for its key.
func byFlag(message *primitive.Message, queues []*primitive.MessageQueue) *primitive.MessageQueue {
	return queues[int(message.Flag)%len(queues)]
}

func (r *run) sendByKey(client rocketmq.Producer, key int, text string) {
	message := r.message(text)
	message.Flag = int32(key)
	stored(client.SendSync(ctx, message))
}

func orderedBySelector(r *run) {
	in := r.open(orderly)
	client := newProducer(r.topic, producer.WithQueueSelector(selectorFunc(byFlag)))
	for _, text := range numbered(0, 20) {
		for key := range 4 {
			r.sendByKey(client, key, text)
		}
	}
	in.awaitCount(80)
	for key := range 4 {
		ofKey := in.where(func(got delivery) bool { return got.queue == key })
		equal(fmt.Sprint("queue ", key), numbered(0, 20), textsOf(ofKey))
	}
}

func orderedInOneQueue(r *run) {
	in := r.open(orderly)
	r.send(numbered(0, 50)...)
	equal("deliveries", numbered(0, 50), textsOf(in.awaitCount(50)))
}

func requestReply(r *run) {
	instance := newInstance()
	requester := newProducer(r.topic+"-requesters", producer.WithInstanceName(instance))
	// A consumer's start sends the heartbeat that makes its instance's producers known too.
	r.open(consumer.WithInstance(instance), consumer.WithGroupName(r.topic+"-watchers"))
	responder := r.newInbox()
	responder.accepts = func(request *primitive.MessageExt) bool {
		return nil == attempt(func() {
			reply := must(consumer.CreateReplyMessage(request, nil))
			reply.Body = append([]byte("re: "), request.Body...)
			r.sendMessage(reply)
		})
	}
	responder.start()
	for _, text := range numbered(0, 3) {
		equal("the reply", "re: "+text, string(must(requester.Request(ctx, timeout, r.message(text))).Body))
	}
}

func traces(r *run) {
	tracing := &primitive.TraceConfig{Access: primitive.Local, NamesrvAddrs: []string{os.Args[1]}, Credentials: credentials()}
	r.open(consumer.WithTrace(tracing))
	id := stored(newProducer(r.topic, producer.WithTrace(tracing)).SendSync(ctx, r.message("m"))).MsgID

	in := r.watch("RMQ_SYS_TRACE_TOPIC")
	eventually(func() {
		steps := []string{}
		for _, step := range strings.Split(strings.Join(in.texts(), "\x02"), "\x02") {
			if kind, rest, _ := strings.Cut(step, "\x01"); strings.Contains(rest, id) {
				steps = append(steps, kind)
			}
		}
		equal("traced steps", []string{"Pub", "SubAfter", "SubBefore"}, distinct(sorted(steps)))
	})
}
