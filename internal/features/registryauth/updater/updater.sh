#!/bin/sh
# Runs in the host's root. It installs what the pod's annotation assigns, and reports the result.
set -u
umask 077
PATH=$PATH:/usr/sbin:/usr/bin:/sbin:/bin:/opt/bin

volume=$(dirname "$0")
dir=${LATCHKEY_ROOT:-}/etc/latchkey

# Sets $result and $message.
install_assignment() {
	IFS=. read -r revision mode restart attempt <<END
$1
END
	bundle=$volume/$revision.bundle provider=
	case $mode.$attempt in back.*) ;; *-*) provider=$volume/${attempt#*-}.provider ;; esac
	result='done' message=
	mkdir -p "$dir"
	if [ "$mode" = back ]; then
		bundle=$dir/registry.previous
		[ -f "$bundle" ] || return 0
	elif [ ! -f "$bundle" ] || [ ! -f "${provider:-$bundle}" ]; then
		# The kubelet has not brought the new Secret yet.
		return 1
	fi

	if [ "$(cksum <"$bundle")" != "$(current | cksum)" ]; then
		true >"$dir/registry.changed"
		if [ "$mode" = trial ] && [ ! -f "$dir/registry.previous" ]; then
			{ current >"$dir/registry.previous.new" && mv "$dir/registry.previous.new" "$dir/registry.previous"; } || { cannot_write; return; }
		fi
	fi
	[ "$(cat "$dir/restart.tried" 2>/dev/null)" = "$revision.$mode.$attempt" ] || rm -f "$dir/restart.tried"
	if [ "$restart" = restart ]; then
		# A failed restart is not repeated, also not by the next container.
		if [ ! -f "$dir/restart.tried" ]; then
			{ printf %s "$revision.$mode.$attempt" >"$dir/restart.tried" && echo >"$dir/restart.output"; } || { cannot_write; return; }
			sh "$volume/install.sh" --live --restart-containerd "$bundle" ${provider:+"$provider"} >"$dir/restart.output" 2>&1 && rm -f "$dir/restart.tried"
		fi
		output=$(cat "$dir/restart.output")
	else
		output=$(sh "$volume/install.sh" --live "$bundle" ${provider:+"$provider"} 2>&1)
	fi
	read_output
	[ "$result" = failed ] || [ "$mode" = trial ] || rm -f "$dir/registry.previous"
}

cannot_write() {
	rm -f "$dir/registry.previous.new" "$dir/restart.tried"
	result=failed message="$dir cannot be written. Its disk may be full"
}

read_output() {
	[ "$output" = 'latchkey: done' ] || printf '%s\n' "$output"
	last=$(printf '%s\n' "$output" | tail -n 1) message=
	case $last in
	'latchkey: done') result='done' ;;
	'latchkey: done, restart pending') result=pending ;;
	*) result=failed message=${last#latchkey: error: } ;;
	esac
}

# Installs the node's own bundle again, which undoes what others have changed. It restarts nothing, since
# only the controller knows whose turn that is. After three repairs the other program is left to win for two hours.
repair() {
	quiet=$((quiet + 1))
	[ "$quiet" -lt 40 ] || repairs=0
	[ "$repairs" -lt 3 ] && [ -f "$dir/registry.bundle" ] || return 0
	output=$(sh "$volume/install.sh" --live "$dir/registry.bundle" 2>&1)
	read_output
	file=$(printf '%s\n' "$output" | sed -n 's/^latchkey: wrote //p' | head -n 1)
	[ "$result" != failed ] && [ -n "$file" ] || return 0
	repairs=$((repairs + 1)) quiet=0
	[ "$repairs" -lt 3 ] || result=failed message="another program keeps changing $file, so the updater has stopped repairing it. Stop that program from writing there"
}

# A node that Latchkey has not touched holds the empty bundle.
current() { cat "$dir/registry.bundle" 2>/dev/null || printf 'latchkey-bundle 1 registry\nend\n'; }

# The token goes through stdin, because any user on the host can read a program's arguments.
send() {
	body="{\"data\":{\"$(cat "$volume/uid")\":\"$1\"}}"
	service=${KUBERNETES_SERVICE_HOST:-}
	case $service in *:*) service="[$service]" ;; esac
	for server in "$(cat "$volume/server")" "${service:+https://$service:${KUBERNETES_SERVICE_PORT:-443}}"; do
		[ -n "$server" ] || continue
		printf 'header = "Authorization: Bearer %s"\n' "$(cat "$volume/token")" |
			curl -q -fsSg -K - --noproxy '*' --connect-timeout 5 --max-time 20 --cacert "$volume/ca.crt" -o /dev/null \
				-X PATCH -H 'Content-Type: application/merge-patch+json' --data-binary "$body" \
				"$server/api/v1/namespaces/latchkey-updater/configmaps/reports" && return 0
	done
	return 1
}

installed='' report='' sent='' result='' mode='' restart='' sound='' idle=0 repairs=0 quiet=0
while :; do
	assignment=$(cat "$volume/assignment" 2>/dev/null)
	if [ "$idle" -ge 90 ]; then
		idle=0
		# Otherwise someone may have restarted containerd, or mended the node.
		if [ -n "$sound" ] && [ "$mode" != trial ]; then repair; elif [ "$result" != 'done' ] && [ "$restart" != restart ]; then installed=; fi
	fi
	if [ -n "$assignment" ] && [ "$assignment" != "$installed" ]; then
		installed='' sound='' idle=0 repairs=0
		install_assignment "$assignment" && installed=$assignment && [ "$result" != failed ] && sound=yes
	fi
	if [ -n "$installed" ] && [ "$idle" = 0 ]; then
		changed=same
		[ ! -f "$dir/registry.changed" ] || changed=changed
		report="$installed $result $changed $(printf %s "$message" | LC_ALL=C tr -c ' -~' '?' | tr '"\134' "'/" | cut -c 1-300)"
	fi
	if [ "$report" != "$sent" ]; then
		if send "$report"; then sent=$report; else sleep 8; fi
	fi
	idle=$((idle + 1))
	sleep 2
done
