# Decides which services need a restart, and restarts them.
#
# $dir/UNIT.loaded holds the unit's invocation, then the checksum that each of its files had before we
# first changed it. So a pending restart outlives this run, and ends with any restart or with a rollback.
# shellcheck shell=sh

pending='' restarted='' reload='' socket=''

# What systemctl starts must inherit neither our lock nor our output. RKE2's units have no start
# time-out, so without ours a restart could wait for ever.
control() { timeout 600 systemctl "$@" </dev/null 2>/dev/null 3>&- 9>&-; }

is_active() { control is-active --quiet "$1" >/dev/null; }

invocation() { printf '%s\n' "$(control show "$1" -p InvocationID | head -n 1)"; }

is_tracked() { [ -f "$dir/$1.loaded" ] && [ "$(head -n 1 "$dir/$1.loaded")" = "$(invocation "$1")" ]; }

# Call it before a change to a file that the units, joined by commas, read when they start.
track() {
	case $2 in */systemd/system/*) reload=yes ;; esac
	for unit in $(printf %s "$1" | tr , ' '); do
		# Before the join the kubelet has no config to start with, and RKE2 may not even be installed.
		case $unit in
		kubelet) [ -e "${root?}/etc/kubernetes/kubelet.conf" ] || continue ;;
		rke2-*) is_active "$unit" || continue ;;
		esac
		is_tracked "$unit" || invocation "$unit" >"$dir/$unit.loaded"
		cut -d ' ' -f 2- "$dir/$unit.loaded" | grep -qxF "$2" ||
			printf '%s %s\n' "$(checksum "$2")" "$2" >>"$dir/$unit.loaded"
	done
}

needs_restart() {
	is_tracked "$1" || return 1
	while read -r loaded path; do
		if [ -n "$path" ] && [ "$loaded" != "$(checksum "$path")" ]; then return 0; fi
	done <"${dir:?}/$1.loaded"
	return 1
}

# containerd stays up when its CRI plugin refuses the config, so being active is not enough.
comes_back() {
	# A plain restart also restarts the units that require this one. On Flatcar one of them is running us.
	control restart "$1" --job-mode=ignore-requirements >/dev/null || return 1
	for _ in 1 2 3 4 5 6 7 8 9 10; do
		sleep 1
		is_active "$1" || return 1
		if [ "$1" != containerd ] || [ ! -S "$socket" ] || ! command -v ctr >/dev/null; then return 0; fi
		if plugins=$(ctr --address "$socket" plugins ls 2>/dev/null); then
			if printf '%s\n' "$plugins" | grep -Eq '(\.cri\.| cri ).* error *$'; then return 1; fi
			return 0
		fi
	done
	return 1
}

restart_services() {
	[ ! -s "${work:?}/base" ] || socket=$(rooted "$(strings_of '\(plugins|io.containerd.server.v1.\)\{0,1\}grpc|address' "$work/base" | tail -n 1)")
	[ -z "$reload" ] || control daemon-reload || die "systemctl daemon-reload failed"
	for unit in containerd kubelet rke2-server rke2-agent; do
		[ "$unit" != kubelet ] || providers pull
		if ! needs_restart "$unit"; then
			rm -f "$dir/$unit.loaded"
		elif [ -z "$may_restart" ]; then
			say "$unit must restart to read its new settings"
			pending=", restart pending"
		else
			say "restarting $unit"
			restarted="$restarted $unit"
			comes_back "$unit" ||
				die "$unit did not come back with the new settings. See: journalctl -u $unit"
			rm -f "$dir/$unit.loaded"
		fi
	done
}

restart_again() {
	[ -z "$reload" ] || control daemon-reload
	for unit in $restarted; do
		# The failed starts may have used up systemd's allowance.
		control reset-failed "$unit" >/dev/null
		comes_back "$unit" || failure="$failure. It did not come back with the old settings either"
	done
}
