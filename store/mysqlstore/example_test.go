package mysqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"

	_ "github.com/go-sql-driver/mysql"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/store/mysqlstore"
)

func Example() {
	if err := restock(context.Background(), os.Getenv("MYSQL_DSN")); err != nil {
		log.Fatal(err)
	}
}

func restock(ctx context.Context, dsn string) error {
	db, err := sql.Open("mysql", dsn) // "user:password@tcp(host:3306)/shop"
	if err != nil {
		return err
	}
	defer db.Close()

	locks := mysqlstore.New(db)
	if err := locks.Migrate(ctx); err != nil {
		return err
	}
	c, err := client.NewWithStore(locks)
	if err != nil {
		return err
	}
	defer c.Close()

	return c.Do(ctx, "sku:42", func(context.Context) error {
		fmt.Println("restocking")
		return nil
	})
}
