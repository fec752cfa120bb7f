// Command scenarios runs the named scenarios at once with Apache's Go client. ../README.md has the protocol.
package main

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"reflect"
	"runtime/debug"
	"strings"
	"time"

	"github.com/apache/rocketmq-client-go/v2/rlog"
)

// Covers two of the client's 30 s periods, on a busy machine.
const timeout = 100 * time.Second

// A scenario fails by panicking.
type scenarios map[string]func(*run)

func main() {
	check(rlog.SetOutputPath("client.log"))
	known := scenarios{}
	for _, some := range []scenarios{producing, delaying, transacting, consuming, revisiting, surviving} {
		maps.Copy(known, some)
	}
	shared := newProducer("producers")
	runs := map[string]*run{}
	for _, name := range os.Args[3:] {
		runs[name] = &run{name: name, topic: os.Args[2] + "-" + name, producer: shared, answers: make(chan string, 1)}
		go report(known[name], runs[name])
	}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		name, answer, _ := strings.Cut(input.Text(), " ")
		runs[name].answers <- answer
	}
}

func report(scenario func(*run), r *run) {
	if err := attempt(func() { scenario(r) }); err != nil {
		fmt.Println("fail", r.name, strings.Join(strings.Fields(err.Error()), " "))
	} else {
		fmt.Println("pass", r.name)
	}
}

// attempt turns a panic into an error that names the lines it came through.
func attempt(step func()) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
			for _, word := range strings.Fields(string(debug.Stack())) {
				if _, line, ours := strings.Cut(word, "compat/go/"); ours && !strings.HasPrefix(line, "main.go") {
					err = fmt.Errorf("%w < %s", err, line)
				}
			}
		}
	}()
	step()
	return nil
}

// eventually repeats a step until it does not panic.
func eventually(step func()) {
	deadline := time.Now().Add(timeout)
	for err := attempt(step); err != nil; err = attempt(step) {
		that(time.Now().Before(deadline), "%v", err)
		time.Sleep(200 * time.Millisecond)
	}
}

func that(holds bool, otherwise string, details ...any) {
	if !holds {
		panic(fmt.Sprintf(otherwise, details...))
	}
}

func equal[T any](what string, expected, seen T) {
	that(reflect.DeepEqual(expected, seen), "%s: expected %v, saw %v", what, expected, seen)
}

func check(err error) {
	that(err == nil, "%v", err)
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
