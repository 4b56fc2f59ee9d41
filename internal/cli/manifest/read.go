// Package manifest reads Kubernetes objects from the files that people have: hand-written YAML, the
// output of clusterctl and kubectl, and JSON.
//
// Its errors give the file and the object. They never quote a Secret's value.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The limits on all the input of one command.
const (
	MaxBytes = 64 << 20
	MaxFiles = 10000
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// File is the content of one input.
type File struct {
	// Name is the path, or "standard input".
	Name string
	Data []byte
	// Found is true for a file that was found in a folder rather than named by the user.
	Found bool
}

// Read returns the objects in files, folders and standard input.
func Read(paths []string, stdin io.Reader) (*Set, error) {
	files, err := ReadFiles(paths, stdin)
	if err != nil {
		return nil, err
	}
	return Parse(files...)
}

// ReadFiles loads each path. Of a folder it loads the YAML and JSON files at any depth, but not hidden ones.
func ReadFiles(paths []string, stdin io.Reader) ([]File, error) {
	l := loader{left: MaxBytes}
	for _, path := range paths {
		if err := l.addPath(path, stdin); err != nil {
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				return nil, fmt.Errorf("%s: %w", pathErr.Path, pathErr.Err)
			}
			return nil, err
		}
	}
	return l.files, nil
}

type loader struct {
	files []File
	left  int64
}

func (l *loader) addPath(path string, stdin io.Reader) error {
	if path == Stdin {
		return l.add(File{Name: "standard input"}, stdin)
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return l.addFile(File{Name: path})
	}
	before := len(l.files)
	if err := l.addFolder(path); err != nil {
		return err
	}
	if len(l.files) == before {
		return fmt.Errorf("%s: the folder holds no .yaml, .yml or .json file", path)
	}
	return nil
}

// addFolder follows links to files but not to folders, which could form a loop.
func (l *loader) addFolder(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		switch {
		case strings.HasPrefix(entry.Name(), "."):
		case entry.IsDir():
			err = l.addFolder(path)
		case slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(path))):
			var info fs.FileInfo
			if info, err = os.Stat(path); err == nil && info.Mode().IsRegular() {
				err = l.addFile(File{Name: path, Found: true})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *loader) addFile(file File) error {
	f, err := os.Open(file.Name)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return l.add(file, f)
}

func (l *loader) add(file File, r io.Reader) (err error) {
	if len(l.files) == MaxFiles {
		return fmt.Errorf("%s: the input has more than %d files. Name only the folders that hold the Cluster and its class", file.Name, MaxFiles)
	}
	if file.Data, err = io.ReadAll(io.LimitReader(r, l.left+1)); err != nil {
		return fmt.Errorf("%s: %w", file.Name, err)
	}
	if l.left -= int64(len(file.Data)); l.left < 0 {
		return fmt.Errorf("%s: the input is larger than %d MiB in all. Name only the files that hold the Cluster and its class", file.Name, MaxBytes>>20)
	}
	l.files = append(l.files, file)
	return nil
}
