# Merges the config.json named by OURS into the node's own, as KubeletLoginsRecord describes. It prints
# nothing if nothing is left, and fails on a file that is not a JSON object. Values pass through undecoded.

{
	tokenize($0)
}

END {
	if (is_broken) exit 1
	read_file("node")
	while ((getline line < ENVIRON["OURS"]) > 0) tokenize(line)
	read_file("ours")

	for (i = 1; i <= size["node"]; i++) {
		if (body["node", i] !~ /"latchkey":true/) keep("node", i)
	}
	for (i = 1; i <= size["replaced"]; i++) keep("replaced", i)
	for (i = 1; i <= size["ours"]; i++) emit("auths", name["ours", i], body["ours", i])

	if (out["auths"] != "") others = others ",\n  \"auths\": {" out["auths"] "\n  }"
	if (out["aside"] != "") others = others ",\n  \"latchkeyReplaced\": {" out["aside"] "\n  }"
	if (others != "") print "{" substr(others, 2) "\n}"
}

function refuse() {
	is_broken = 1
	exit 1
}

function tokenize(s,   n) {
	for (;;) {
		sub(/^[ \t\r]+/, "", s)
		if (s == "") return
		n = match(s, /^("([^"\\]|\\.)*"|[-+.0-9A-Za-z]+)/) ? RLENGTH : 1
		token[++tokens] = substr(s, 1, n)
		s = substr(s, n + 1)
	}
}

function expect(t) {
	if (token[++at] != t) refuse()
}

# Steps to the next member of an object or a list, or past its end.
function has_more(closing, is_first) {
	if (token[at + 1] == closing) {
		at++
		return 0
	}
	if (!is_first) expect(",")
	return 1
}

function read_name(   t) {
	t = token[++at]
	if (t !~ /^".*"$/) refuse()
	expect(":")
	return t
}

function read_value(   t, closing, text) {
	t = token[++at]
	if (t != "{" && t != "[") {
		if (t !~ /^(".*"|true|false|null|-?[0-9][-+.0-9eE]*)$/) refuse()
		return t
	}
	closing = t == "{" ? "}" : "]"
	while (has_more(closing, text == "")) {
		if (text != "") text = text ","
		if (t == "{") text = text read_name() ":"
		text = text read_value()
	}
	return t text closing
}

function read_entries(list,   n, seen) {
	if (token[at + 1] == "null") {
		at++
		return
	}
	expect("{")
	while (has_more("}", !seen++)) {
		n = ++size[list]
		name[list, n] = read_name()
		body[list, n] = read_value()
	}
}

function read_file(list,   member, seen) {
	if (at == tokens) return
	expect("{")
	while (has_more("}", !seen++)) {
		member = read_name()
		if (tolower(member) == "\"auths\"") read_entries(list)
		else if (member == "\"latchkeyReplaced\"") read_entries("replaced")
		else others = others ",\n  " member ": " read_value()
	}
	if (at != tokens) refuse()
}

function keep(list, i,   key, is_displaced) {
	if (name[list, i] in kept) return
	kept[name[list, i]] = 1
	key = tolower(substr(name[list, i], 2, length(name[list, i]) - 2))
	gsub(/\\/, "", key)
	is_displaced = ENVIRON["DISPLACED"] != "" && (key ~ ENVIRON["DISPLACED"] || voids_file(body[list, i]))
	emit(is_displaced ? "aside" : "auths", name[list, i], body[list, i])
}

function emit(section, key, text) {
	out[section] = out[section] (out[section] == "" ? "" : ",") "\n    " key ": " text
}

# The kubelet ignores the whole file if one auth is not base64 for a text with a colon.
function voids_file(entry,   auth, i, bits, held, unit) {
	if (!match(entry, /"auth":"[^"]+"/)) return 0
	auth = substr(entry, RSTART + 8, RLENGTH - 9)
	gsub(/\\[nr]|\\/, "", auth)
	if (auth !~ /^[A-Za-z0-9+\/]+=?=?$/ || length(auth) % 4 == 1 || (auth ~ /=/ && length(auth) % 4)) return 1
	sub(/=+/, "", auth)
	for (i = 1; i <= length(auth); i++) {
		held = held * 64 + index("BCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/", substr(auth, i, 1))
		bits = (bits + 6) % 8
		if (bits == 6) continue
		unit = bits == 4 ? 16 : bits == 2 ? 4 : 1
		if (int(held / unit) == 58) return 0
		held %= unit
	}
	return 1
}
