# Edits containerd's config as text, so that its comments and its layout stay.
#
# Every mode first takes out our earlier changes. Then MODE=undo prints the file, MODE=list prints
# "table|key=value" for each statement, and MODE=merge applies the instructions in the file EDITS.
#
# This program ends up between single quotes, and so spells that character \047.

BEGIN {
	ADDED = " # latchkey:added"
	OFF = "#latchkey:off "
}

{
	if (NR == 1 && /\r$/) cr = "\r"
	text = $0
	sub(/\r$/, "", text)
	if (text ~ / # latchkey:added$/) {
		if (text ~ /^\[/) our_header = substr(text, 1, length(text) - length(ADDED))
		next
	}
	line = $0
	if (index(line, OFF) == 1) line = substr(line, length(OFF) + 1)
	if (line ~ /^[ \t]*\[/) our_header = ""
	# A key that someone wrote below a header of ours keeps that header.
	if (our_header != "" && line ~ /^[ \t]*[^ \t\r#]/) {
		raw[++lines] = our_header cr
		our_header = ""
	}
	raw[++lines] = line
}

END {
	parse()
	if (ENVIRON["MODE"] == "list") {
		for (i = 1; i <= count; i++) print path[i] (is_header[i] ? "" : "=" value[i])
		exit
	}
	if (ENVIRON["MODE"] == "merge") merge()
	printf "%s", after[0]
	for (i = 1; i <= lines; i++) printf "%s%s\n%s", (disabled[i] ? OFF : ""), raw[i], after[i]
	printf "%s", appended
}

function trim(s) {
	sub(/^[ \t]+/, "", s)
	sub(/[ \t\r]+$/, "", s)
	return s
}

function parse(   s, table, key) {
	for (at = 1; at <= lines; at++) {
		s = trim(raw[at])
		if (s == "" || s ~ /^#/) continue
		first[++count] = at
		if (s ~ /^\[/) {
			path[count] = header_path(s)
			table = path[count] "|"
			is_header[count] = 1
		} else {
			key = key_path(s)
			path[count] = table key
			spelling[count] = substr(raw[at], 1, index(raw[at], s) - 1) trim(substr(s, 1, length(s) - length(rest)))
			value[count] = scan_value(substr(rest, 2))
		}
		last[count] = at
	}
}

function header_path(s) {
	sub(/^\[+/, "", s)
	return key_path(s)
}

# Returns the parts of a dotted key, joined by bars, and leaves what follows it in rest.
function key_path(s,   joined, part) {
	rest = trim(s)
	while (match(rest, /^("([^"\\]|\\.)*"|\047[^\047]*\047|[-A-Za-z0-9_]+)/)) {
		part = substr(rest, 1, RLENGTH)
		rest = trim(substr(rest, RLENGTH + 1))
		joined = joined (part ~ /^["\047]/ ? substr(part, 2, length(part) - 2) : part)
		if (rest !~ /^\./) break
		joined = joined "|"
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

function added(s) {
	return s ADDED cr "\n"
}

function disable(i,   n) {
	for (n = first[i]; n <= last[i]; n++) disabled[n] = 1
}

function is_within(p, table) {
	return index(p "|", table "|") == 1
}

# Returns the name that follows a table in a path, or "".
function child_of(p, table) {
	if (index(p, table "|") != 1) return ""
	p = substr(p, length(table) + 2)
	sub(/[|].*/, "", p)
	return p
}

function is_empty(v) {
	return v ~ /^(""|\047\047|false|\[ *\]|[{] *[}])?$/
}

function merge(   s, word, argument, header, folders, has_hosts) {
	while ((getline s < ENVIRON["EDITS"]) > 0) {
		word = substr(s, 1, index(s " ", " ") - 1)
		argument = substr(s, length(word) + 2)
		if (word == "@version") {
			after[0] = added("version = 2")
		} else if (word == "@variant") {
			plugin = argument == "2" ? "io.containerd.grpc.v1.cri" : "io.containerd.cri.v1.images"
			registry = "plugins|" plugin "|registry"
		} else if (word == "@login") {
			displace_login(argument)
		} else if (word == "@key") {
			getline header < ENVIRON["EDITS"]
			getline s < ENVIRON["EDITS"]
			set_key(header, s)
		} else if (word == "@hosts") {
			has_hosts = ours[argument] = 1
		} else if (word == "@folders") {
			folders = argument
		} else {
			appended = appended added(s)
		}
	}
	if (has_hosts) use_hosts_folder(folders)
}

# TOML forbids a second definition of a table, and any addition to an inline one.
function displace_login(host,   i, table, old) {
	table = registry "|configs|" host
	for (i = 1; i <= count; i++) {
		old = child_of(path[i], registry "|auths")
		sub(/^https?:\/\//, "", old)
		sub(/\/.*/, "", old)
		if (old == host || is_within(path[i], table "|auth")) disable(i)
		if (!is_header[i] && (path[i] == table || (is_within(table, path[i]) && is_empty(value[i])))) disable(i)
	}
}

function set_key(header, assignment,   i, table, key, home) {
	table = header_path(header)
	key = table "|" key_path(assignment)
	for (i = 1; i <= count; i++) {
		if (path[i] == key) {
			disable(i)
			after[last[i]] = after[last[i]] added(spelling[i] " " rest)
			return
		}
		if (is_header[i] && path[i] == table) home = last[i]
		if (!is_header[i] && is_within(table, path[i]) && is_empty(value[i])) disable(i)
	}
	if (home) after[home] = after[home] added(assignment)
	else appended = appended added(header) added(assignment)
}

function use_hosts_folder(folders,   i, is_set, host) {
	for (i = 1; i <= count; i++) {
		if (path[i] == registry "|config_path" && !is_empty(value[i])) is_set = 1
		host = child_of(path[i], registry "|configs")
		if (is_within(path[i], registry "|configs|" host "|tls")) retire(i, host, "TLS settings", "certificateAuthorities")
		host = child_of(path[i], registry "|mirrors")
		if (host != "") retire(i, host, "a mirror", "mirrors")
	}
	if (!is_set) set_key("[plugins.\"" plugin "\".registry]", "config_path = \047" folders "\047")
}

# containerd refuses the old tables beside config_path. One that still does something is not ours to drop.
function retire(i, host, what, field,   folder, is_stock) {
	folder = host == "*" ? "_default" : host
	if (sub(/:/, "_", folder)) folder = folder "_"
	is_stock = host == "docker.io" && value[i] ~ /^\[ *.https:\/\/registry-1\.docker\.io.,? *\]$/
	if (!is_empty(value[i]) && !is_stock && !((folder "/hosts.toml") in ours)) {
		printf "has %s for \"%s\" in the old form, which containerd cannot combine with hosts.toml. Add that host to registryAuth.%s, or remove the table\n", what, host, field > ENVIRON["PROBLEM"]
		exit 1
	}
	disable(i)
}
