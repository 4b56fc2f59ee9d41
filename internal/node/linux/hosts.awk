# MODE=hosts merges three hosts.toml files, which come one after the other: the one that is there now, the
# node's own, and ours. Each is preceded by a line "latchkey_file = NUMBER".
#
# A cache on this node, such as Spegel, stays in front. The node's TLS settings fill what ours leave open.
# Its other mirrors come last, and only if the registry itself may be asked.

function merge_hosts(   i, file, from, url, has, text, extra, cas, headers, server, front, back, open_table, fallback) {
	for (i = 1; i <= count; i++) {
		if (path[i] ~ /latchkey_file[|]$/) {
			file = value[i]
			table_of[i] = "-"
			# The parser goes on with the table that the last file ended in.
			open_table = substr(path[i], 1, length(path[i]) - 14)
			continue
		}
		if (is_header[i]) open_table = ""
		path[i] = substr(path[i], length(open_table) + 1)
		table_of[i] = substr(table_of[i], length(open_table) + 1)
		# To containerd these are all one URL.
		sub(/\/(v2\/?)?[|]/, "|", path[i])
		sub(/\/(v2\/?)?[|]/, "|", table_of[i])
		from[i] = file
		url[i] = match(table_of[i], /^host[|][^|]+[|]/) ? substr(table_of[i], 1, RLENGTH) : ""
		has[file, path[i]] = 1
		if (file == 2 && !is_header[i] && url[i] == "" && path[i] ~ /^host[|]/) exit 1
		# A server is the last mirror, unless it is an insecure registry's own address.
		if (file == 3 && path[i] == "server|") fallback = value[i] ~ /^.http:/ ? "insecure" : "no"
		text[i] = is_header[i] ? "\n" trim(raw[first[i]]) "\n" : statement(i, file == 2)
	}

	fallback = fallback == "" || (fallback == "insecure" && (3, "skip_verify|") in has)
	for (i = 1; i <= count; i++) {
		if (from[i] == 1 && is_local(url[i]) && !((1, url[i] "latchkey|") in has) && !((3, url[i]) in has)) {
			front = front text[i]
			has[0, url[i]] = 1
		}
		if (from[i] != 2 || (0, url[i]) in has || (2, url[i] "latchkey|") in has || path[i] == "host|" || (url[i] == "" && !fallback)) continue
		if (path[i] == "server|") server = text[i]
		else if ((3, url[i] "header|") in has && index(path[i], url[i] "header|") == 1) {
			if (!is_header[i]) headers[url[i] "header|"] = headers[url[i] "header|"] other_headers(substr(path[i], length(url[i]) + 8), value[i])
		} else if (table_of[i] == "" || (3, table_of[i]) in has) {
			if (path[i] == table_of[i] "ca|" && (3, path[i]) in has) cas[path[i]] = paths(value[i], 1)
			else if (!((3, path[i]) in has) && (url[i] == "" || path[i] !~ /override_path[|]$/)) extra[table_of[i]] = extra[table_of[i]] text[i]
		} else if (fallback || (3, url[i]) in has) {
			back = back text[i]
		}
	}

	printf "%s%s", server, extra[""]
	for (i = 1; i <= count; i++) {
		if (from[i] != 3 || (path[i] == "server|" && server != "")) continue
		if (path[i] in cas) text[i] = "ca = [" value[i] cas[path[i]] "]\n"
		if (path[i] in headers) text[i] = "header = " substr(value[i], 1, length(value[i]) - 1) headers[path[i]] "}\n"
		printf "%s%s", text[i], (path[i] == "host|" ? front : is_header[i] ? extra[path[i]] : "")
	}
	printf "%s", back
}

# Returns one header, or without a name a table of them, as more entries for our table. Our login replaces the node's.
function other_headers(name, s) {
	s = name == "" ? "," substr(s, 2, length(s) - 2) : ", \"" substr(name, 1, length(name) - 1) "\" = " s
	if (match(tolower(s), ", *.?authorization.? *= *(" STRING "|[[][^]]*[]])")) s = substr(s, 1, RSTART - 1) substr(s, RSTART + RLENGTH)
	return s ~ /=/ ? s : ""
}

function is_local(table,   address) {
	address = table
	sub(/^host[|](https?:\/\/)?/, "", address)
	sub(/(:[0-9]+)?[\/|].*/, "", address)
	return address ~ /^(localhost|127\.[0-9.]+|\[::1\])$/ || (address != "" && index(ENVIRON["LOCAL"], " " address " "))
}

function statement(i, is_own,   n, out) {
	if (is_own && match(path[i], /(^|[|])(ca|client)[|]$/)) return (path[i] ~ /ca[|]$/ ? "ca" : "client") " = " paths(value[i], 0) "\n"
	for (n = first[i]; n <= last[i]; n++) out = out raw[n] "\n"
	return out
}

# Makes the paths in a value absolute, since the node's file may come from another folder. As a list they lose their brackets.
function paths(s, as_list,   out, name) {
	while (match(s, STRING)) {
		name = substr(s, RSTART, RLENGTH)
		if (name !~ /^.(\/|.$)/) name = substr(name, 1, 1) ENVIRON["FOLDER"] "/" substr(name, 2)
		out = out (as_list ? ", " : substr(s, 1, RSTART - 1)) name
		s = substr(s, RSTART + RLENGTH)
	}
	return out (as_list ? "" : s)
}
