# Every change to a file goes through put or drop, whose journal lets a failed run undo itself.
# shellcheck shell=sh

changes=0

exists() { [ -e "$1" ] || [ -L "$1" ]; }

checksum() {
	if [ -f "$1" ]; then sha256sum <"$1" | cut -d ' ' -f 1; else echo none; fi
}

# Folders such as /var/lib/kubelet must keep the mode that their owners would give them.
make_folder() { (umask 022 && mkdir -p "$1"); }

# For a path that was read from the node, and so may name the scratch root already.
rooted() {
	case $1 in
	"$root"/*) printf %s "$1" ;;
	*) printf %s "$root$1" ;;
	esac
}

is_read_only() {
	case ${1#"$root"} in
	/usr/local/*) false ;;
	/usr/*) true ;;
	*) false ;;
	esac
}

# Follows a link, so that an edit does not part it from its target. A link into /usr is replaced instead.
editable() {
	if [ -L "$1" ] && linked=$(readlink -f "$1") && ! is_read_only "$linked"; then
		printf %s "$linked"
	else
		printf %s "$1"
	fi
}

# Prints a file without its byte order mark, and nothing for a file that does not exist.
read_text() {
	[ ! -e "$1" ] || sed "1s/^$(printf '\357\273\277')//" "$1"
}

# The rename is atomic because the copy is made in the same folder.
replace() {
	rm -f "$2.latchkey-new" &&
		cp -pP "$1" "$2.latchkey-new" &&
		{ sync "$2.latchkey-new" 2>/dev/null || :; } &&
		mv -f "$2.latchkey-new" "$2"
}

# An empty folder would still hide containerd's _default.
erase() {
	rm -f "$1" "$1.latchkey-new"
	case $1 in
	*/hosts.toml | */_latchkey/*) rmdir "${1%/*}" 2>/dev/null || : ;;
	esac
}

journal() {
	[ ! -d "$1" ] || die "$1 is a folder, but Latchkey needs to write a file there. Remove it"
	if exists "$1"; then cp -pP "$1" "$work/old.$((changes + 1))"; fi
	printf %s "$1" >"$work/path.$((changes + 1))"
	changes=$((changes + 1))
}

# Arguments: source, target, and a mode unless the source's own is to be kept.
put() {
	if [ $# = 3 ]; then
		if [ "$(checksum "$1")" = "$(checksum "$2")" ] && [ "$(stat -c %a:%u "$2")" = "$3:$(id -u)" ]; then
			return
		fi
		chmod "$3" "$1"
	fi
	journal "$2"
	{ make_folder "${2%/*}" && replace "$1" "$2"; } || die "$2 cannot be written"
	case $2 in "$dir"/placed/*) ;; *) say "wrote $2" ;; esac
}

drop() {
	exists "$1" || return 0
	journal "$1"
	erase "$1"
	case $1 in "$dir"/placed/*) ;; *) say "removed $1" ;; esac
}

roll_back() {
	[ "$changes" = 0 ] || say "putting the old files back"
	while [ "$changes" -gt 0 ]; do
		path=$(cat "$work/path.$changes")
		if exists "$work/old.$changes"; then
			make_folder "${path%/*}"
			replace "$work/old.$changes" "$path"
		else
			erase "$path"
		fi
		changes=$((changes - 1))
	done
}

# Each file that a bundle placed has a marker below $placed, and beside it the file that it replaced.
# want sets $marker, and spares the file in remove_unwanted.
want() {
	marker=${placed:?}/$(printf %s "$1" | sha256sum | cut -c 1-32).path
	printf '%s\n' "$marker" >>"${work:?}/wanted"
}

# Puts $work/content in place. Arguments: the record's kind, target, mode. The marker comes first, so that
# a run after a power cut does not take our own file for the node's.
place() {
	want "$2"
	if [ ! -e "$marker" ]; then
		if [ -f "$2" ] || [ -L "$2" ]; then put "$2" "$marker.original"; fi
		printf '%s %s\n' "$1" "$2" >"$work/marker"
		put "$work/marker" "$marker" 600
	fi
	[ "$1" != rke2-file ] || track_rke2 "$2"
	put "$work/content" "$2" "$3"
}

# Until RKE2 restarts, the hosts.toml that it wrote names the old CAs, and containerd fails a pull if one is gone.
is_named_by_rke2() {
	[ -z "${may_restart?}" ] && grep -rqsF "\"${1#"$root"}\"" "$root/var/lib/rancher/rke2/agent/etc/containerd/certs.d"
}

remove_unwanted() {
	for marker in "$placed"/*.path; do
		if [ ! -e "$marker" ] || grep -qxF "$marker" "$work/wanted"; then continue; fi
		read -r kind path <"$marker"
		if is_named_by_rke2 "$path"; then continue; fi
		[ "$kind" != rke2-file ] || track_rke2 "$path"
		if exists "$marker.original"; then
			put "$marker.original" "$path"
		else
			drop "$path"
		fi
		drop "$marker"
		drop "$marker.original"
	done
}
