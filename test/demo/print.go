package main

import (
	"fmt"
	"strings"
	"time"
)

const (
	margin = "        "
	width  = 110
)

func (st *story) heading(text string) {
	elapsed := int(time.Since(st.began).Seconds())
	fmt.Printf("\n[%d:%02d]  %s\n", elapsed/60, elapsed%60, text)
}

// say prints a paragraph under the heading.
func (st *story) say(format string, args ...any) {
	line := margin
	for word := range strings.FieldsSeq(fmt.Sprintf(format, args...)) {
		if line != margin && len(line)+len(word) > width {
			fmt.Println(strings.TrimRight(line, " "))
			line = margin + "  "
		}
		line += word + " "
	}
	fmt.Println(strings.TrimRight(line, " "))
}

// show prints a command and its output as they are.
func (st *story) show(command, output string) {
	fmt.Printf("\n%s$ %s\n", margin, command)
	for line := range strings.Lines(output) {
		fmt.Println(strings.TrimRight(margin+line, " \n"))
	}
}
