# Every change to a file goes through put or drop, whose journal lets a failed run undo itself.
# shellcheck shell=sh

changes=0 undo=${dir:?}/undo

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
	rm -f "$1" "$1.latchkey-new" || return
	case $1 in
	*/hosts.toml | */_latchkey/*) rmdir "${1%/*}" 2>/dev/null || : ;;
	esac
}

# The journal outlives a run that is killed. N.path says whether the file was there, which units read it, and its
# path. N.old is the file itself, as a further link where that can be, so that putting it back takes no room.
journal() {
	[ ! -d "$1" ] || die "$1 is a folder, but Latchkey needs to write a file there. Remove it"
	writing=${1%/*} changes=$((changes + 1)) was=absent
	if exists "$1"; then
		{ [ ! -L "$1" ] && ln "$1" "$undo/$changes.old" 2>/dev/null; } || cp -pP "$1" "$undo/$changes.old"
		was=there
	fi
	printf '%s %s %s\n' "$was" "${2:--}" "$1" >"$undo/$changes.path"
	track "$2" "$1"
}

announce() { case $2 in "$dir"/placed/* | *.applied) ;; *) say "$1 $2" ;; esac }

# Arguments: source, target, a mode unless the source's own is to be kept, and the units that read the file when they start.
put() {
	if [ -n "${3:-}" ]; then
		if [ "$(checksum "$1")" = "$(checksum "$2")" ] && [ "$(stat -c %a:%u "$2")" = "$3:$(id -u)" ]; then
			return
		fi
		chmod "$3" "$1"
	fi
	journal "$2" "${4:-}"
	{ make_folder "${2%/*}" && replace "$1" "$2"; } || die "$2 cannot be written"
	announce wrote "$2"
}

drop() {
	exists "$1" || return 0
	journal "$1" "${2:-}"
	erase "$1"
	announce removed "$1"
}

fingerprint() { printf %s "$(stat -c %a:%F "$1" 2>/dev/null) $(checksum "$1")"; }

restore() {
	[ "$(fingerprint "$1")" = "$(fingerprint "$2")" ] || { make_folder "${2%/*}" && { replace "$1" "$2" 2>/dev/null || mv -f "$1" "$2"; }; }
}

# Undoes the journal, newest first. What cannot be undone stays in it, for the next run.
roll_back() {
	changes=0 damaged=
	for entry in "$undo"/*.path; do
		entry=${entry##*/}
		[ ! -e "$undo/$entry" ] || [ "${entry%.*}" -lt "$changes" ] || changes=${entry%.*}
	done
	[ "$changes" = 0 ] || say "putting the old files back"
	while [ "$changes" -gt 0 ]; do
		entry=$undo/$changes changes=$((changes - 1))
		{ [ -s "$entry.path" ] && read -r was units path <"$entry.path"; } || continue
		track "${units#-}" "$path" 2>/dev/null || :
		if [ "$was" = absent ]; then erase "$path"; elif exists "$entry.old"; then restore "$entry.old" "$path"; fi || damaged=$path
		rm -f "$path.latchkey-new"
		[ "$damaged" = "$path" ] || rm -f "$entry.path" "$entry.old"
	done
	[ -z "$damaged" ] && rm -rf "$undo"
}

# Prints a folder that was being written to, if its disk has less than a megabyte left.
full_disk() {
	for folder in "$dir" "${writing:-$dir}"; do
		[ -d "$folder" ] || folder=${folder%/*}
		if [ $(($(stat -f -c '%a * %S' "$folder" 2>/dev/null || echo 1048576))) -lt 1048576 ]; then
			printf %s "$folder"
			return
		fi
	done
}

# Each file that a bundle placed has a marker below $placed, and beside it the file that it replaced.
marker_of() { printf %s "${placed:?}/$(printf %s "$1" | sha256sum | cut -c 1-32).path"; }

# Sets $marker, and spares the file in remove_unwanted.
want() {
	marker=$(marker_of "$1")
	printf '%s\n' "$marker" >>"${work:?}/wanted"
}

# A marker's kind is that of a record, or else names the units that read the file.
readers_of() {
	case $1 in
	file) ;;
	rke2-file) echo rke2-server,rke2-agent ;;
	*) echo "$1" ;;
	esac
}

# Puts $work/content in place. Arguments: the marker's kind, target, mode. The marker comes first, so that
# a run after a power cut does not take our own file for the node's.
place() {
	want "$2"
	if [ ! -e "$marker" ]; then
		if [ -f "$2" ] || [ -L "$2" ]; then put "$2" "$marker.original"; fi
		printf '%s %s\n' "$1" "$2" >"$work/marker"
		put "$work/marker" "$marker" 600
	fi
	put "$work/content" "$2" "$3" "$(readers_of "$1")"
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
		is_backed_up_by_spegel "$path" || backup=
		for path in "$path" ${backup:+"$backup"}; do
			if exists "$marker.original"; then
				put "$marker.original" "$path" '' "$(readers_of "$kind")"
			else
				drop "$path" "$(readers_of "$kind")"
			fi
		done
		drop "$marker"
		drop "$marker.original"
	done
}
