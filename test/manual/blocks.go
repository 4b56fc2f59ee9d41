// Package manual tests what users copy: the folders of examples/, and the examples in the README and docs/.
// It also gives other tests the examples on a page.
package manual

import "regexp"

// Blocks returns the content of a page's fenced blocks in that language, in their order.
func Blocks(page, language string) (blocks []string) {
	for _, block := range regexp.MustCompile("(?ms)^ *```"+language+"\n(.*?)^ *```").FindAllStringSubmatch(page, -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}
