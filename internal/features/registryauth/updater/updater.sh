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
	bundle=$volume/$revision.bundle
	result='done' message=
	mkdir -p "$dir"
	if [ "$mode" = back ]; then
		bundle=$dir/registry.previous
		[ -f "$bundle" ] || return 0
	elif [ ! -f "$bundle" ]; then
		# The kubelet has not brought the new Secret yet.
		return 1
	fi

	if [ "$(cksum <"$bundle")" != "$(current | cksum)" ]; then
		: >"$dir/registry.changed"
		if [ "$mode" = trial ] && [ ! -f "$dir/registry.previous" ]; then
			current >"$dir/registry.previous.new" && mv "$dir/registry.previous.new" "$dir/registry.previous" || return 1
		fi
	fi
	[ "$(cat "$dir/restart.tried" 2>/dev/null)" = "$revision.$mode.$attempt" ] || rm -f "$dir/restart.tried"
	if [ "$restart" = restart ]; then
		# A failed restart is not repeated, also not by the next container.
		if [ ! -f "$dir/restart.tried" ]; then
			printf %s "$revision.$mode.$attempt" >"$dir/restart.tried"
			sh "$volume/install.sh" --live --restart-containerd "$bundle" >"$dir/restart.output" 2>&1 && rm -f "$dir/restart.tried"
		fi
		output=$(cat "$dir/restart.output")
	else
		output=$(sh "$volume/install.sh" --live "$bundle" 2>&1)
	fi
	printf '%s\n' "$output"

	last=$(printf '%s\n' "$output" | tail -n 1)
	case $last in
	'latchkey: done') ;;
	'latchkey: done, restart pending') result=pending ;;
	*) result=failed message=${last#latchkey: error: } ;;
	esac
	[ "$result" = failed ] || [ "$mode" = trial ] || rm -f "$dir/registry.previous"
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

installed='' report='' sent='' result='' restart='' idle=0
while :; do
	assignment=$(cat "$volume/assignment" 2>/dev/null)
	# Someone may have restarted containerd, or mended the node.
	if [ "$idle" -ge 150 ] && [ "$result" != 'done' ] && [ "$restart" != restart ]; then installed=; fi
	if [ -n "$assignment" ] && [ "$assignment" != "$installed" ] && install_assignment "$assignment"; then
		installed=$assignment idle=0 changed=same
		[ ! -f "$dir/registry.changed" ] || changed=changed
		report="$assignment $result $changed $(printf %s "$message" | LC_ALL=C tr -c ' -~' '?' | tr '"\134' "'/" | cut -c 1-300)"
	fi
	if [ "$report" != "$sent" ]; then
		if send "$report"; then sent=$report; else sleep 8; fi
	fi
	idle=$((idle + 1))
	sleep 2
done
