# Edits containerd's config. Each line that is added or switched off is marked, which is how a later run undoes it.
#
# MODE=undo takes out our earlier changes. MODE=merge switches off what matches the expression OURS, and adds the
# keys of the file ADD. MODE=shadow prints a file with IMPORTS in place of its own imports.

BEGIN {
	ADDED = " # latchkey:added"
	OFF = "#latchkey:off "
}

function edit(   i, text) {
	if (MODE == "undo" && !marked) take_out_copies()
	if (MODE == "merge") merge()
	if (MODE == "shadow") {
		for (i = 1; i <= count; i++) if (path[i] == "imports|") disable(i)
		text = ENVIRON["IMPORTS"] "\n"
	} else if (changed) {
		# containerd 2 refuses a byte order mark. These lines bring it back, and the lack of a last newline.
		text = (bom == "" ? "" : added("#bom")) (open_end ? added("#open") : "") after[0]
		if (open_end) raw[lines] = raw[lines] cr
		open_end = 0
	} else {
		text = bom
	}
	for (i = 1; i <= lines; i++) if (!deleted[i]) text = text (disabled[i] ? OFF : "") raw[i] "\n" after[i]
	if (open_end) sub(/\r?\n$/, "", text)
	printf "%s", text
	for (i = 1; i <= new_count; i++) printf "%s", new_table[i]
}

function take_out_marks(   i, kept, line, text, our_header) {
	for (i = 1; i <= lines; i++) {
		text = line = raw[i]
		sub(/\r$/, "", text)
		if (text ~ / # latchkey:added$/) {
			marked = 1
			if (text ~ /^#bom /) bom = BOM
			if (text ~ /^#open /) open_end = 1
			if (text ~ /^\[/) our_header = substr(text, 1, length(text) - length(ADDED))
			continue
		}
		if (index(line, OFF) == 1) marked = line = substr(line, length(OFF) + 1)
		if (line ~ /^[ \t]*\[/) our_header = ""
		# A key that someone wrote below a header of ours keeps that header.
		if (our_header != "" && line ~ /^[ \t]*[^ \t\r#]/) {
			raw[++kept] = our_header cr
			our_header = ""
		}
		raw[++kept] = line
	}
	lines = kept
}

# Gives a setting one spelling, whichever table names and quotes it has.
function plain(setting) {
	sub(/^plugins[|][^|]*[|]/, "", setting)
	sub(/^pinned_images[|]sandbox/, "sandbox_image", setting)
	gsub(/["\047\\]/, "", setting)
	return setting
}

# A tool that rewrites a config drops the marks, and may copy our settings to another file. They are
# known by what the last run listed in the file APPLIED. A secret gives away a whole login. Any other value may
# as well be the site's, so it counts only beside such a secret, or if no file is MARKED any more.
function take_out_copies(   s, applied, i, j, n, is_copy) {
	while ((getline s < ENVIRON["APPLIED"]) > 0) if (s ~ /^plugins.*=/ && s !~ /[|]username[|]=/) applied[plain(s)] = 1
	for (i = 1; i <= count; i++) if (path[i] ~ /[|]auth[|]/ && plain(path[i] "=" value[i]) in applied) is_copy = 1
	if (!is_copy && ENVIRON["MARKED"] != "") return
	for (i = 1; i <= count; i++) {
		if (!(plain(path[i] "=" value[i]) in applied)) continue
		s = path[i]
		sub(/[|]auth[|][^|]*[|]$/, "|auth|", s)
		for (j = 1; j <= count; j++) if (index(path[j], s) == 1) for (n = first[j]; n <= last[j]; n++) deleted[n] = 1
	}
}

function added(s) {
	changed = 1
	return s ADDED cr "\n"
}

function disable(i,   n) {
	for (n = first[i]; n <= last[i]; n++) disabled[n] = changed = 1
}

function refuse(why) {
	print why > ENVIRON["PROBLEM"]
	exit 1
}

# TOML forbids a second definition of a table, and any addition to an inline one.
function merge(   i, s, header, ours) {
	ours = ENVIRON["OURS"]
	for (i = 1; i <= count; i++) {
		if (path[i] ~ ours) check_retired(i)
		else if (is_header[i] || ((path[i] "auth|") !~ ours && (path[i] value[i]) !~ /[|](registry|configs|pinned_images)[|][{] *[}]$/)) continue
		disable(i)
	}
	if (ENVIRON["VERSION"] != "") after[0] = added("version = 2")
	while ((getline s < ENVIRON["ADD"]) > 0) {
		if (s ~ /^\[/) header = s
		else if (header != "") add_key(header, s)
	}
}

function add_key(header, assignment,   table, i, dotted) {
	table = header_path(header)
	for (i = 1; i <= count; i++) {
		if (disabled[first[i]]) continue
		if (!is_header[i] && index(table, path[i]) == 1) {
			gsub(/[|]/, ".", path[i])
			refuse("keeps " path[i] "* in an inline table, which TOML lets nobody add to. Write it as a table with a [header]")
		}
		# A table that dotted keys have opened cannot be given a header.
		if (is_header[i] ? path[i] != table : index(path[i], table) != 1 || length(table_of[i]) >= length(table)) continue
		dotted = substr(table, length(table_of[i]) + 1)
		gsub(/[^|]+/, "\"&\"", dotted)
		gsub(/[|]/, ".", dotted)
		after[last[i]] = after[last[i]] added(dotted assignment)
		return
	}
	if (!(table in new_at)) {
		new_at[table] = ++new_count
		new_table[new_count] = added(header)
	}
	new_table[new_at[table]] = new_table[new_at[table]] added(assignment)
}

# containerd refuses its old tables for mirrors and TLS beside config_path. One that still does something is not ours to drop.
function check_retired(i,   part, folder) {
	split(path[i], part, "|")
	if ((part[4] != "mirrors" && part[6] != "tls") || value[i] ~ /^(""|\047\047|false|\[ *\]|[{] *[}])?$/) return
	if (part[5] == "docker.io" && value[i] ~ /^\[ *.https:\/\/registry-1\.docker\.io.,? *\]$/) return
	folder = part[5] == "*" ? "_default" : part[5]
	if (sub(/:/, "_", folder)) folder = folder "_"
	if (!index(ENVIRON["HOSTS"], " " folder "/hosts.toml")) {
		refuse("has a mirror or TLS setting for " part[5] " in the old form, which containerd cannot combine with hosts.toml. Move it to registryAuth.mirrors or registryAuth.certificateAuthorities")
	}
}
