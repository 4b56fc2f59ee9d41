// Package userdata reads a machine's bootstrap data, for the test nodes that have no program of their own to do it.
package userdata

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// UserData is what a cloud-config or an Ignition file asks for.
type UserData struct {
	// Files include Ignition's units and their drop-ins.
	Files    []File
	Commands []string
	// Enabled names the units that Ignition starts at boot.
	Enabled []string
}

// File is a decoded file.
type File struct {
	Path    string
	Content []byte
	Mode    fs.FileMode
	Append  bool
}

// Parse reads either format. It leaves Jinja as it is.
func Parse(data []byte) (*UserData, error) {
	if bytes.HasPrefix(data, []byte("{")) {
		return parseIgnition(data)
	}
	var config struct {
		Files []struct {
			Path, Encoding, Content, Permissions string
			Append                               bool
		} `json:"write_files"`
		Commands []string `json:"runcmd"`
	}
	if err := yaml.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("reading the cloud-config: %w", err)
	}
	parsed := &UserData{Commands: config.Commands}
	for _, file := range config.Files {
		content, err := decode(file.Content, file.Encoding)
		mode, modeErr := strconv.ParseUint(cmp.Or(file.Permissions, "0644"), 8, 32)
		if err := cmp.Or(err, modeErr); err != nil {
			return nil, fmt.Errorf("writing %s: %w", file.Path, err)
		}
		parsed.Files = append(parsed.Files, File{file.Path, content, fs.FileMode(mode), file.Append})
	}
	return parsed, nil
}

func decode(text, encoding string) ([]byte, error) {
	content := []byte(text)
	if strings.Contains(encoding, "base64") {
		var err error
		if content, err = base64.StdEncoding.DecodeString(text); err != nil {
			return nil, err
		}
	}
	if !strings.Contains(encoding, "gzip") {
		return content, nil
	}
	r, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(r)
}

type ignitionUnit struct {
	Name, Contents string
	Enabled        bool
	Dropins        []ignitionUnit
}

func parseIgnition(data []byte) (*UserData, error) {
	var config struct {
		Storage struct {
			Files []struct {
				Path     string
				Mode     fs.FileMode
				Contents struct{ Source, Compression string }
			}
		}
		Systemd struct{ Units []ignitionUnit }
	}
	if err := json.Unmarshal(data, &config); err != nil {
		return nil, fmt.Errorf("reading the Ignition file: %w", err)
	}
	parsed := &UserData{}
	for _, file := range config.Storage.Files {
		header, escaped, _ := strings.Cut(file.Contents.Source, ",")
		if !strings.HasPrefix(header, "data:") {
			// A test node downloads nothing.
			continue
		}
		text, err := url.PathUnescape(escaped)
		content, decodeErr := decode(text, header+file.Contents.Compression)
		if err := cmp.Or(err, decodeErr); err != nil {
			return nil, fmt.Errorf("writing %s: %w", file.Path, err)
		}
		parsed.Files = append(parsed.Files, File{Path: file.Path, Content: content, Mode: cmp.Or(file.Mode, 0o644)})
		if file.Path == "/etc/kubeadm.sh" {
			parsed.Commands = strings.Split(string(content), "\n")
		}
	}
	for _, unit := range config.Systemd.Units {
		parsed.addUnit("/etc/systemd/system", unit)
	}
	return parsed, nil
}

func (d *UserData) addUnit(folder string, unit ignitionUnit) {
	path := folder + "/" + unit.Name
	if unit.Contents != "" {
		d.Files = append(d.Files, File{Path: path, Content: []byte(unit.Contents), Mode: 0o644})
	}
	if unit.Enabled && !slices.Contains(d.Enabled, unit.Name) {
		d.Enabled = append(d.Enabled, unit.Name)
	}
	for _, dropIn := range unit.Dropins {
		d.addUnit(path+".d", dropIn)
	}
}
