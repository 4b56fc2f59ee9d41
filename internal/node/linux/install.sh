#!/bin/sh
# Applies Latchkey's bundles to a Linux node.
#
#   install.sh [--live] [--restart-containerd] BUNDLE...
#
# A run changes everything or nothing: the next run undoes one that was killed.
# Secrets travel only through files, the environment and the shell's built-in printf, never through the arguments of a program.
#
# installer_linuxnode.go joins the files of this folder into the one script that a node gets.
set -eu
umask 077
export LC_ALL=C

root=${LATCHKEY_ROOT:-}
root=${root%/}
dir=$root/etc/latchkey
work=$dir/work
field='( (-|([A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}[A-Za-z0-9+/=]{2}))'
PATH=$PATH:$root/usr/local/bin:$root/opt/bin

# Messages must get out even from a function whose output goes to a file.
exec 3>&1

say() { printf 'latchkey: %s\n' "$*" >&3; }

die() {
	failure=$*
	exit 1
}

. ./files.sh
. ./services.sh
. ./containerd.sh
. ./config.sh
. ./hosts.sh
. ./providers.sh

logins_program='@logins.awk@'

finish() {
	status=$?
	trap '' HUP INT TERM PIPE
	set +e
	if [ "$status" -ne 0 ]; then
		failure=${failure:-a command failed with status $status; its message is above}
		full=$(full_disk)
		[ -z "$full" ] || failure="the disk that holds $full is full. Make room on it"
	fi
	[ -z "$started" ] || rm -rf "$work"
	if [ "$status" -ne 0 ] && [ "$started" = changing ]; then
		providers stop
		roll_back || failure="$failure. The node could not be put back as it was: $damaged is still changed, and its old content is in $undo"
		restart_again
	fi
	[ "$status" -eq 0 ] || say "error: $failure"
	exit "$status"
}

start() {
	make_folder "$dir"
	chmod 700 "$dir"
	# A live update can arrive while the bootstrap run is still going.
	if command -v flock >/dev/null; then
		exec 9>"$dir/lock"
		flock 9
	fi
	started=yes
	rm -rf "$work"
	roll_back || die "$damaged cannot be put back as it was before an earlier run. Its old content is in $undo"
	mkdir "$work" "$undo"
	started=changing
}

decode() {
	[ "$1" = - ] || printf %s "$1" | base64 -d
}

# Copies a bundle to $work/bundle and sets $name, or refuses it.
read_bundle() {
	[ -r "$1" ] || die "the bundle $1 does not exist"
	if grep -q '^latchkey-wrapped 1 ' "$1"; then
		sed 's/.* //' "$1" | tr _- /+ | base64 -d | gzip -dc >"$work/bundle" || die "the bundle $1 is damaged"
	else
		tr -d '\r' <"$1" >"$work/bundle"
	fi
	name=$(sed -n '1s/^latchkey-bundle 1 \([a-z][a-z0-9]*\)$/\1/p' "$work/bundle")
	[ -n "$name" ] || die "$1 is not a Latchkey bundle of format 1"
	[ "$(tail -n 1 "$work/bundle")" = end ] || die "the bundle $1 is cut short"
	sed '1d;$d' "$work/bundle" >"$work/records"

	known="file$field{2}${provider_records?}"
	if [ "$name" = registry ]; then
		known="$known|(rke2-file|containerd-hosts)$field{2}|(kubelet-logins|containerd-login)$field{3}|containerd-key$field{4}|service-file$field{3}|mirror-login$field"
	fi
	line=$(grep -Evn "^($known)\$" "$work/records" | sed 's/:.*//;q')
	[ -z "$line" ] || die "line $((line + 1)) of the bundle $1 is damaged, or is for a newer installer"
}

apply_bundle() {
	read_bundle "$1"
	skip=
	providers prepare
	[ -z "$skip" ] || return 0
	placed=$dir/placed/$name
	: >"$work/wanted"
	: >"$work/logins"
	# A bundle with no logins does not say where the last one put them.
	logins_path=$(decode "$(sed -n 's/^kubelet-logins \([^ ]*\).*/\1/p' "$dir/$name.bundle" 2>/dev/null)")
	logins_path=${logins_path:-/var/lib/kubelet/config.json} displaced=
	[ "$name" != registry ] || configure_containerd

	while read -r kind a b c d <&4; do
		case $kind in
		file | rke2-file)
			decode "$b" >"$work/content"
			place "$kind" "$root$(decode "$a")" 600
			;;
		containerd-hosts)
			decode "$b" >"$work/content"
			place_hosts_record "$(decode "$a")"
			;;
		service-file)
			decode "$b" >"$work/content"
			# systemd complains of a unit's file that not everyone can read.
			case $(decode "$a") in *.conf) mode=644 ;; *) mode=600 ;; esac
			place "$(decode "$c")" "$root$(decode "$a")" "$mode"
			;;
		program)
			require_program "$root$(decode "$a")" "$(decode "$b")" "$(decode "$c")" "$(decode "$d")"
			;;
		kubelet-logins)
			logins_path=$(decode "$a") displaced=$(decode "$c")
			decode "$b" >"$work/logins"
			;;
		esac
	done 4<"$work/records"

	[ "$name" != registry ] || merge_logins "$(editable "$root$logins_path")"
	remove_unwanted
	put "$work/bundle" "$dir/$name.bundle" 600
}

merge_logins() {
	[ -n "$displaced" ] || grep -qs '"latchkey' "$1" || return 0
	read_text "$1" >"$work/current"
	DISPLACED=$displaced OURS=$work/logins awk "$logins_program" "$work/current" >"$work/content" ||
		die "$1 is not a JSON object, so the logins cannot be added to it. Correct it or remove it"
	if [ -s "$work/content" ]; then
		put "$work/content" "$1" 600
	else
		drop "$1"
	fi
}

live='' may_restart='' started='' failure=''
trap finish EXIT
trap 'die interrupted' HUP INT TERM PIPE

usage="usage: install.sh [--live] [--restart-containerd] BUNDLE..."
while :; do
	case ${1:-} in
	--live) live=yes ;;
	--restart-containerd) may_restart=yes ;;
	'' | -*) die "$usage" ;;
	*) break ;;
	esac
	shift
done
[ -n "$live" ] || may_restart=yes

start
for bundle; do
	read_bundle "$bundle"
	providers survey
done
for bundle; do
	apply_bundle "$bundle"
done
providers place
restart_services
providers start
# This rename is the moment after which the run is not undone.
mv "$undo" "$work/undo"
say "done$pending"
