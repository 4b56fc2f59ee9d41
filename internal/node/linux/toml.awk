# Reads TOML as a list of statements, so that an edit keeps its comments and its layout.
#
# A statement's path is its full key, with | after each part. MODE=list prints "path=value" for each key.
# The other modes are in edit.awk and hosts.awk. The input has one newline more than the file.
#
# These programs end up between single quotes, and so spell that character \047.

BEGIN {
	MODE = ENVIRON["MODE"]
	BOM = "\357\273\277"
	STRING = "\"([^\"\\\\]|\\\\.)*\"|\047[^\047]*\047"
}

{ raw[++lines] = $0 }

END {
	if (index(raw[1], BOM) == 1) {
		bom = BOM
		raw[1] = substr(raw[1], length(BOM) + 1)
	}
	if (raw[1] ~ /\r$/) cr = "\r"
	if (raw[lines] == "") lines--
	else open_end = 1
	if (MODE == "undo") take_out_marks()
	parse()
	if (MODE == "list") {
		for (i = 1; i <= count; i++) print path[i] (is_header[i] ? "" : "=" value[i])
	} else if (MODE == "hosts") {
		merge_hosts()
	} else {
		edit()
	}
}

function trim(s) {
	sub(/^[ \t]+/, "", s)
	sub(/[ \t\r]+$/, "", s)
	return s
}

function parse(   s, table) {
	for (at = 1; at <= lines; at++) {
		s = trim(raw[at])
		if (s == "" || s ~ /^#/) continue
		first[++count] = at
		if (s ~ /^\[/) {
			path[count] = table = header_path(s)
			is_header[count] = 1
		} else {
			path[count] = table key_path(s)
			value[count] = scan_value(substr(rest, 2))
		}
		table_of[count] = table
		last[count] = at
	}
}

function header_path(s) {
	sub(/^\[+/, "", s)
	return key_path(s)
}

# Returns the path of a dotted key, and leaves what follows it in rest.
function key_path(s,   joined, part) {
	rest = trim(s)
	while (match(rest, "^(" STRING "|[-A-Za-z0-9_]+)")) {
		part = substr(rest, 1, RLENGTH)
		rest = trim(substr(rest, RLENGTH + 1))
		joined = joined (part ~ /^["\047]/ ? substr(part, 2, length(part) - 2) : part) "|"
		if (rest !~ /^\./) break
		rest = trim(substr(rest, 2))
	}
	return joined
}

# Returns a value without its comments, and moves at to its last line.
function scan_value(s,   c, quote, depth, out) {
	for (;;) {
		while (s != "") {
			c = substr(s, 1, 3)
			if (length(quote) == 1 || (c != "\"\"\"" && c != "\047\047\047")) c = substr(s, 1, 1)
			if (quote == "") {
				if (c == "#") break
				if (c ~ /^["\047]/) quote = c
				else if (c == "[" || c == "{") depth++
				else if (c == "]" || c == "}") depth--
			} else if (c == "\\" && quote ~ /"/) {
				c = substr(s, 1, 2)
			} else if (c == quote) {
				while (length(c) > 1 && substr(s, length(c) + 1, 1) == substr(c, 1, 1)) c = c substr(c, 1, 1)
				quote = ""
			}
			out = out c
			s = substr(s, length(c) + 1)
		}
		if ((length(quote) < 3 && depth <= 0) || at >= lines) return trim(out)
		s = trim(raw[++at])
	}
}
