// Package config reads a client's options from a YAML file.
//
// The file is one mapping, and a key that is left out keeps the client's
// default. Nothing is guessed: an unknown or repeated key, an empty value and a
// duration with no unit are errors that name the key and its line.
// docs/configuration.md lists the keys.
package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/batonlock/baton/client"
	"github.com/batonlock/baton/store"
)

const maxFile = 1 << 20

// Load reads the file at path, of up to 1 MiB, and returns options for
// [client.New]. Options that follow them in that call override them.
func Load(path string) ([]client.Option, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	if err != nil {
		return nil, fmt.Errorf("config: %w", err)
	}
	return parse("config "+path, data)
}

// Parse is Load for a file's contents, such as an embedded one.
func Parse(data []byte) ([]client.Option, error) { return parse("config", data) }

func parse(source string, data []byte) ([]client.Option, error) {
	var s settings
	pairs, err := decode(data)
	if err == nil {
		err = s.read(pairs)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source, err)
	}
	return s.options(), nil
}

// decode returns the file's keys and values, in turn.
func decode(data []byte) (pairs []*yaml.Node, err error) {
	if len(data) > maxFile {
		return nil, errors.New("the file is over 1 MiB")
	}
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			return pairs, nil
		} else if err != nil {
			return nil, err
		}
		for _, root := range doc.Content {
			switch {
			case isNull(root):
			case root.Kind != yaml.MappingNode:
				return nil, fmt.Errorf(`line %d: want lines such as "ttl: 10s", with a space after the colon`, root.Line)
			case pairs != nil:
				return nil, fmt.Errorf("line %d: a second document; the settings must be in one", root.Line)
			default:
				pairs = root.Content
			}
		}
	}
}

func isNull(n *yaml.Node) bool { return n.ShortTag() == "!!null" }

func (s *settings) read(pairs []*yaml.Node) error {
	lines := map[string]int{}
	for pair := range slices.Chunk(pairs, 2) {
		key, line := pair[0].Value, pair[0].Line
		set, known := keys[key]
		if !known {
			return fmt.Errorf("line %d: unknown key %.64q; the keys are %s", line, key, strings.Join(slices.Sorted(maps.Keys(keys)), ", "))
		}
		if first, repeated := lines[key]; repeated {
			return fmt.Errorf("line %d: %s: already set on line %d", line, key, first)
		}
		lines[key] = line
		if err := s.apply(set, pair[1]); err != nil {
			return fmt.Errorf("line %d: %s: %w", line, key, err)
		}
	}
	for key, needed := range needs {
		if lines[key] > 0 && lines[needed] == 0 {
			return fmt.Errorf("line %d: %s: has no effect without %s", lines[key], key, needed)
		}
	}
	return nil
}

// apply sets one value and has the client judge the options so far, so that its
// limits are stated once and a refusal still points at a line.
func (s *settings) apply(set setter, value *yaml.Node) error {
	if value.Kind == yaml.AliasNode {
		value = value.Alias
	}
	if value.Kind != yaml.ScalarNode {
		return errors.New("want one value, not a list or a mapping")
	}
	if isNull(value) {
		return errors.New("has no value; leave the key out for the default")
	}
	if err := set(s, value); err != nil {
		return err
	}
	if _, err := client.NewWithStore(noStore{}, s.options()...); !errors.Is(err, errAccepted) {
		return errors.Unwrap(err)
	}
	return nil
}

var errAccepted = errors.New("the options are valid")

// noStore stops a client from starting once it has accepted its options.
type noStore struct{}

func (noStore) Open(store.Config) (store.Session, error) { return nil, errAccepted }
