# Places the bundle's hosts.toml files among the node's own.
# shellcheck shell=sh

is_our_hosts_file() { grep -Eqs '^# (Latchkey keeps|Written by Latchkey)' "$1"; }

# Prints the node's own settings for a host, from where containerd would take them without ours, and sets $own_folder.
own_hosts_file() {
	while read -r own_folder; do
		[ -d "$own_folder/$1" ] && own_folder=$own_folder/$1 || own_folder=$own_folder/$(printf %s "$1" | sed 's/_\([0-9]*\)_$/:\1/')
		own=$(editable "$own_folder")/hosts.toml
		[ ! -e "$(marker_of "$own")" ] || own=$(marker_of "$own").original
		[ ! -L "$own" ] || own=$(cd "$own_folder" 2>/dev/null && readlink -f "$(readlink "$own")") || :
		# One hosts folder may be a link to another.
		if [ -s "$own" ] && ! is_our_hosts_file "$own"; then
			read_text "$own"
			return
		fi
		# containerd reads these files only where there is no hosts.toml.
		cas='' pairs=''
		for own in "$own_folder"/*.crt "$own_folder"/*.cert; do
			[ -f "$own" ] || continue
			case $own in
			*.crt) cas="$cas'$own'," ;;
			*) pairs="${pairs}['$own','$([ ! -f "${own%cert}key" ] || printf %s "${own%cert}key")']," ;;
			esac
		done
		[ -z "$cas" ] || echo "ca = [${cas%,}]"
		[ -z "$pairs" ] || echo "client = [${pairs%,}]"
		[ -z "$cas$pairs" ] || return 0
	done <"${work:?}/folders"
}

# Arguments: the file that is there now, and ours.
merge_hosts() {
	{
		echo 'latchkey_file = 1'
		# The first release's files have this line, and no mark in their tables.
		grep -qs '^# Written by Latchkey' "$1" || grep -q '^# No other host' "$2" || read_text "$1"
		printf '\nlatchkey_file = 2\n'
		cat "$work/own"
		printf '\nlatchkey_file = 3\n'
		sed "${drop_headers:+/^header = /d}" "$2"
	} >"$work/three" || return
	{
		sed '/^#/!d' "$2"
		LOCAL=$(sed -n '/host LOCAL/{g;s/.*-- / /;s/$/ /;p;};h' /proc/net/fib_trie 2>/dev/null || :) FOLDER=$own_folder toml hosts "$work/three"
	} >"$work/content"
}

# Spegel moves each hosts.toml to _backup once, and takes the mirrors from there whenever it starts.
is_backed_up_by_spegel() {
	backup=${1%/*}
	backup=${backup%/*}/_backup/${backup##*/}/hosts.toml
	[ "${1##*/}" = hosts.toml ] && is_our_hosts_file "$backup"
}

# Arguments: the name of a host's folder, and our file for it.
place_hosts_file() {
	target=$(editable "${hosts_folder?}/$1")/hosts.toml
	own_hosts_file "$1" >"$work/own"
	# containerd passes over a file that it cannot parse, in silence. Here it serves as a parser of TOML.
	[ ! -s "$work/own" ] || dump "$work/own" "$work/parsed" || die "the node's own hosts.toml in $own_folder is not valid TOML. Correct it or remove it"
	if ! merge_hosts "$target" "$2" || { [ -s "$work/own" ] && ! dump "$work/content" "$work/parsed"; }; then
		die "the node's own hosts.toml in $own_folder cannot be merged with Latchkey's. Write each mirror in it as a [host.\"URL\"] table"
	fi
	place file "$target" 600
	# Spegel writes a mirror's login to a file that every user may read.
	! grep -q '^header = ' "$2" || chmod 700 "$hosts_folder"
	if is_backed_up_by_spegel "$target"; then
		merge_hosts /dev/null "$2"
		put "$work/content" "$backup" 600
	fi
}

# A host's own folder hides the mirrors for all registries, so it gets them too.
place_hosts_record() {
	case $1 in
	*/hosts.toml) ;;
	*)
		place file "$hosts_folder/$1" 600
		return
		;;
	esac
	mv "$work/content" "$work/ours"
	place_hosts_file "${1%/*}" "$work/ours"
	[ "$1" = _default/hosts.toml ] || return 0
	while read -r folder <&6; do
		for folder in "$folder"/[!_]*; do
			case ${host_files?} in *" ${folder##*/}/hosts.toml"*) continue ;; esac
			marker=$(marker_of "$(editable "$folder")/hosts.toml")
			! grep -qxF "$marker" "$work/wanted" || continue
			# One that has only an earlier file of ours is about to go.
			if [ -e "$marker" ] && ! exists "$marker.original" && [ "$(echo "$folder"/*)" = "$folder/hosts.toml" ]; then continue; fi
			[ ! -d "$folder" ] || place_hosts_file "${folder##*/}" "$work/ours"
		done
	done 6<"$work/folders"
}
