// Registrar takes franz-go's client of schema registries through an empty registry, and prints what
// it saw as JSON.
//
//	registrar URL
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/twmb/franz-go/pkg/sr"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return value
}

func code[T any](_ T, err error) int {
	var refusal *sr.ResponseError
	if !errors.As(err, &refusal) {
		log.Panicf("expected a refusal, and got %v", err)
	}
	return refusal.ErrorCode
}

func record(name, fieldType string) sr.Schema {
	const layout = `{"type": "record", "name": %q, "fields": [{"name": "it", "type": %q}]}`
	return sr.Schema{Schema: fmt.Sprintf(layout, name, fieldType)}
}

func main() {
	ctx, client := context.Background(), must(sr.NewClient(sr.URLs(os.Args[1])))
	seen := map[string]any{"types": must(client.SupportedTypes(ctx))}

	box := record("Box", "Row")
	box.References = []sr.SchemaReference{{Name: "Row", Subject: "row", Version: 1}}
	object := sr.Schema{Schema: `{"type": "object"}`, Type: sr.TypeJSON}
	note := `syntax = "proto3"; message Note { string text = 1; }`
	var created [][2]int
	create := func(subject string, schema sr.Schema) {
		made := must(client.CreateSchema(ctx, subject, schema))
		created = append(created, [2]int{made.ID, made.Version})
	}
	create("row", record("Row", "int"))
	create("box", box)
	create("json", object)
	create("notes/v1", sr.Schema{Schema: note, Type: sr.TypeProtobuf})
	create("row", record("Row", "long"))
	seen["created"] = created

	found := must(client.LookupSchema(sr.WithParams(ctx, sr.Normalize), "json", object))
	seen["looked up"], seen["by guid"] = found.ID, must(client.SchemaIDsByGUID(ctx, found.GUID))[0].ID
	seen["text"] = must(client.SchemaTextByVersion(ctx, "notes/v1", -1))
	seen["subjects"] = must(client.Subjects(ctx))
	seen["versions"] = len(must(client.Schemas(ctx, "row")))
	seen["referrers"] = []string{must(client.SchemaReferences(ctx, "row", 1))[0].Subject}
	seen["compatible"] = must(client.CheckCompatibility(ctx, "row", -2, record("Row", "string"))).Is
	seen["incompatible"] = code(client.CreateSchema(ctx, "row", record("Row", "string")))
	seen["referenced"] = code(client.DeleteSubject(ctx, "row", sr.SoftDelete))

	level := func() sr.CompatibilityLevel {
		result := client.Compatibility(sr.WithParams(ctx, sr.DefaultToGlobal), "row")[0]
		return must(result.Level, result.Err)
	}
	strict := sr.SetCompatibility{Level: sr.CompatFullTransitive}
	must(0, client.SetCompatibility(ctx, strict, "row")[0].Err)
	seen["level"] = level()
	must(0, client.ResetCompatibility(ctx, "row")[0].Err)
	seen["level after reset"] = level()

	must(0, client.SetMode(ctx, sr.ModeImport, "old")[0].Err)
	seen["mode"] = client.Mode(ctx, "old")[0].Mode
	old := must(client.CreateSchemaWithIDAndVersion(ctx, "old", record("Old", "int"), 100, 7))
	seen["imported"] = [2]int{old.ID, old.Version}
	must(0, client.ResetMode(ctx, "old")[0].Err)

	must(client.DeleteSubject(ctx, "json", sr.SoftDelete))
	seen["deleted"] = must(client.DeleteSubject(ctx, "json", sr.HardDelete))
	seen["gone"] = code(client.SchemaByID(ctx, found.ID))
	must(0, json.NewEncoder(os.Stdout).Encode(seen))
}
