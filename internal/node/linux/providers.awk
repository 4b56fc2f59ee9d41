# Prints a kubelet's provider config, in YAML or JSON, with the lines of the file $ENTRIES first in its list of
# providers, and without those of an earlier run. It fails if it finds no such list.

function add(before, after,    entry) {
	while ((getline entry < ENVIRON["ENTRIES"]) > 0) print before entry after
	state = "done"
}

function add_to_flow(at) {
	print substr($0, 1, at)
	add("    ", ",")
	if (substr($0, at + 1) ~ /[^ \t\r]/) print "    " substr($0, at + 1)
}

/"name":"[^"]*by-latchkey/ { next }
state == "done" || /^[ \t\r]*(#|$)/ { print; next }
state == "key" && /^[ \t]*\[/ { add_to_flow(index($0, "[")); next }
state == "key" { add(match($0, /^ *-/) ? substr($0, 1, RLENGTH) " " : "  - ", "") }
state == "" && match($0, /providers["\047]? *: *\[/) { add_to_flow(RSTART + RLENGTH - 1); next }
state == "" && /^[ \t]*["\047]?providers["\047]? *:[ \t\r]*(#.*)?$/ { state = "key" }
{ print }

END {
	if (state == "key") add("- ", "")
	exit state != "done"
}
