package topology

import (
	"bytes"
	"encoding/json"
)

type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value"`
}

// operationEncoder encodes the patches of one request. Its pools share most of their operations, and
// encoding is the dearest part of a patch, so it keeps those whose value can be a map's key.
type operationEncoder struct {
	buffer bytes.Buffer
	json   *json.Encoder
	known  map[operation][]byte
}

func (e *operationEncoder) encode(operations []operation) ([]byte, error) {
	if e.json == nil {
		e.json, e.known = json.NewEncoder(&e.buffer), map[operation][]byte{}
	}
	e.buffer.Reset()
	separator := byte('[')
	for i := range operations {
		e.buffer.WriteByte(separator)
		separator = ','
		if err := e.add(&operations[i]); err != nil {
			return nil, err
		}
	}
	e.buffer.WriteByte(']')
	return bytes.Clone(e.buffer.Bytes()), nil
}

func (e *operationEncoder) add(op *operation) error {
	_, keep := op.Value.(string)
	if keep = keep && op.Path != stampPointer || op.Value == emptyObject || op.Value == emptyList; keep {
		if encoded, ok := e.known[*op]; ok {
			e.buffer.Write(encoded)
			return nil
		}
	}
	start := e.buffer.Len()
	if err := e.json.Encode(op); err != nil {
		return err
	}
	e.buffer.Truncate(e.buffer.Len() - len("\n"))
	if keep {
		e.known[*op] = bytes.Clone(e.buffer.Bytes()[start:])
	}
	return nil
}
