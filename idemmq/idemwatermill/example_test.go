package idemwatermill_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/idem/idem"
	"github.com/idem/idem/idemmq/idemwatermill"
	"github.com/idem/idem/store/memstore"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleNew() {
	ctx, store := context.Background(), memstore.New(memstore.Options{})
	defer store.Close()
	engine, err := idem.New(store, idem.Options{})
	check(err)
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	check(err)

	once, err := idemwatermill.New(engine, idemwatermill.Options{Name: "billing"})
	check(err)
	router.AddMiddleware(once)

	broker := gochannel.NewGoChannel(gochannel.Config{BlockPublishUntilSubscriberAck: true}, watermill.NopLogger{})
	router.AddNoPublisherHandler("charge", "orders", broker, func(msg *message.Message) error {
		fmt.Println("charged", string(msg.Payload))
		return nil
	})
	go func() { check(router.Run(ctx)) }()
	<-router.Running()
	for range 2 {
		check(broker.Publish("orders", message.NewMessage("m1", []byte("A-7"))))
	}
	check(router.Close())
	check(engine.Shutdown(ctx))
	// Output: charged A-7
}
