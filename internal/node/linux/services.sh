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

# Call it before a change to a file that the unit reads when it starts.
track() {
	is_tracked "$1" || invocation "$1" >"$dir/$1.loaded"
	cut -d ' ' -f 2- "$dir/$1.loaded" | grep -qxF "$2" ||
		printf '%s %s\n' "$(checksum "$2")" "$2" >>"$dir/$1.loaded"
}

# At bootstrap RKE2 is not running yet, and may not even be installed.
track_rke2() {
	for unit in rke2-server rke2-agent; do
		if is_active "$unit"; then track "$unit" "$1"; fi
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
	[ -z "$reload" ] || control daemon-reload || die "systemctl daemon-reload failed"
	for unit in containerd rke2-server rke2-agent; do
		if ! needs_restart "$unit"; then
			rm -f "$dir/$unit.loaded"
		elif [ -z "$may_restart" ]; then
			say "$unit must restart to read its new settings"
			pending=", restart pending"
		else
			say "restarting $unit"
			restarted="$restarted $unit"
			comes_back "$unit" ||
				die "$unit did not come back with the new settings, so the old ones were put back. See: journalctl -u $unit"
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
