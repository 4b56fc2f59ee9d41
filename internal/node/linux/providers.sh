# The kubelet's credential providers: see ../records_provider.go. An installer for a platform that has
# none gets a function "providers" that does nothing in place of this file.
# shellcheck shell=sh

provider_records="|(program|provider|mirror-provider)${field:?}{4}|sandbox-pull$field{3}|only-where$field{2}|(held|kubelet-reads)$field"
providers_program='@providers.awk@'
# The registry bundle's records that are in effect, where that matters to a provider.
in_effect=${dir:?}/registry.applied
has_provider='' stopped=''

providers() { "providers_$1"; }

# Prints a field of the first record of a kind. Arguments: the kind, the field's number, and files.
field_of() {
	pattern="^$1 " number=$(($2 + 1))
	shift 2
	decode "$(grep -hs "$pattern" "$@" | head -n 1 | cut -d ' ' -f "$number")"
}

# It is called for each bundle, before any is applied.
providers_survey() {
	if grep -qs '^program ' "$dir"/*.bundle || { grep -q '^program ' "${work:?}/records" && ! grep -q '^only-where ' "$work/records"; }; then
		has_provider=yes
	fi
}

# It is called before each bundle is applied, and may set $skip.
providers_prepare() {
	while read -r kind a b _; do
		case $kind in
		only-where) grep -qsF "$(decode "$b")" "${root?}$(decode "$a")" || skip=yes ;;
		kubelet-reads) [ -n "$skip" ] || track kubelet,rke2-agent "$root$(decode "$a")" ;;
		esac
	done <"$work/records"
	[ "${name?}" = registry ] || return 0

	before=$in_effect
	[ -e "$before" ] || [ -z "${live?}" ] || before=$dir/registry.bundle
	[ -e "$before" ] || before=/dev/null
	if ! grep -q '^held ' "$work/records" "$before"; then
		[ ! -e "$in_effect" ] || drop "$in_effect"
		return 0
	fi
	changed=
	[ "$(field_of mirror-provider 4 "$work/records")" = "$(field_of mirror-provider 4 "$before")" ] || changed=yes
	if [ -z "$has_provider" ] || { [ -n "$changed" ] && [ -z "${may_restart?}" ]; }; then
		hold_back
	elif [ -n "$changed" ] && [ -e "$root/etc/kubernetes/kubelet.conf" ]; then
		say "stopping kubelet"
		stopped=yes restarted="${restarted?} kubelet"
		control stop kubelet || die "the kubelet did not stop"
	fi
	put "$work/records" "$in_effect" 600
}

hold_back() {
	say "the mirrors and the sandbox image that a credential provider serves stay as they are, until Latchkey may restart a kubelet that has the provider"
	[ -z "$live" ] || pending=", restart pending"
	{ field_of held 1 "$work/records"; field_of held 1 "$before"; } >"$work/held"
	# Of these two, the first file's records stay unless they are held, and the second's if they are.
	awk 'FILENAME == ARGV[1] { starts[$0]; next }
		{ held = 0; for (start in starts) if (index($0, start) == 1) held = 1 }
		held == (FILENAME == ARGV[3]) && $1 != "end"' "$work/held" "$work/records" "$before" >"$work/content"
	mv "$work/content" "$work/records"
	# A later run must still find that something is held.
	grep -q '^held ' "$work/records" || echo 'held -' >>"$work/records"
}

# Rewrites our entries in the kubelet's provider config.
providers_place() {
	grep -hs '^provider ' "$dir"/*.bundle >"$work/providers" || :
	grep -hs '^mirror-provider ' "$in_effect" >>"$work/providers" || :
	config=$(field_of '[a-z-]*' 1 "$work/providers")
	if [ -n "$config" ]; then
		printf '%s\n' "$config" >"$work/content"
		put "$work/content" "$dir/providers.applied" 600
	elif [ -e "$dir/providers.applied" ]; then
		read -r config <"$dir/providers.applied"
		drop "$dir/providers.applied"
	else
		return 0
	fi

	folder=$root$(field_of '[a-z-]*' 2 "$work/providers") source=$root$(field_of '[a-z-]*' 3 "$work/providers")
	: >"$work/entries"
	while read -r _ _ link _ entry; do
		link=$(decode "$link")
		link=${folder%/*}/${link##*/}
		[ "$link" = "$source" ] || [ "$(readlink "$link")" = "$source" ] || { make_folder "${link%/*}" && ln -sf "$source" "$link"; } ||
			die "$link cannot be written. Give the kubelet a folder of providers that can"
		printf '%s\n' "$(decode "$entry")" >>"$work/entries"
	done <"$work/providers"

	config=$root$config
	[ ! -d "$config" ] || config=$config/00-latchkey.yaml
	config=$(editable "$config")
	if [ -e "$config" ]; then read_text "$config"; else printf 'apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\nproviders:\n'; fi >"$work/current"
	ENTRIES=$work/entries awk "$providers_program" "$work/current" >"$work/content" ||
		die "$config has no list of providers that Latchkey can add to. Write it as a CredentialProviderConfig"
	put "$work/content" "$config" 600 kubelet,rke2-agent
}

# It is called once containerd has its settings, and before the kubelet starts.
providers_pull() {
	image=$(field_of sandbox-pull 1 "$in_effect")
	[ -n "$image" ] || return 0
	address=${socket:-$root/run/containerd/containerd.sock} user='' token='' attempt=0
	until ask_containerd ImageStatus; do
		[ "$((attempt += 1))" -le 5 ] ||
			die "the sandbox image $image could not be pulled with the node's identity: $(sed -n 's/^grpc-message: //p' "$work/headers" | tr -d '\r' | sed 's/?[^ "]*/?.../g')"
		[ "$attempt" = 1 ] || sleep 3
		ask_provider
		! ask_containerd PullImage || say "pulled $image"
		user='' token=''
	done
	# containerd pins by itself only the sandbox image that it was started with.
	if command -v ctr >/dev/null; then
		ctr --address "$address" -n k8s.io images label "$image" io.cri-containerd.pinned=pinned >/dev/null || die "the sandbox image $image could not be pinned"
	fi
}

# Sets $user and $token. Like the kubelet, it goes on with neither if the provider fails.
ask_provider() {
	second=$(field_of sandbox-pull 3 "$in_effect")
	answer=$(
		use_proxy
		printf '{"apiVersion":"credentialprovider.kubelet.k8s.io/v1","kind":"CredentialProviderRequest","image":"%s"}' "$image" |
			timeout 60 "$root$(field_of program 1 "$dir"/*.bundle)" "$root$(field_of sandbox-pull 2 "$in_effect")" ${second:+"$second"} 2>/dev/null 3>&- 9>&-
	) || say "the credential provider gave no login for $image"
	user=$(printf %s "$answer" | sed -n 's/.*"username":"\([^"][^"]*\)".*/\1/p')
	token=$(printf %s "$answer" | sed -n 's/.*"password":"\([^"][^"]*\)".*/\1/p')
}

bytes() { for byte; do printf %b "\\0$(printf %o $((byte & 255)))"; done; }

# Starts a field of a protocol buffer in four bytes. Arguments: its number and its length.
begin_field() { bytes $(($1 * 8 + 2)) $(($2 | 128)) $(($2 >> 7 | 128)) $(($2 >> 14)); }

text_field() { begin_field "$1" ${#2} && printf %s "$2"; }

# Calls CRI's image service, and succeeds if the answer is not empty. ctr would take the token only from its
# arguments or a terminal, and crictl is not on every node.
ask_containerd() {
	: >"$work/answer"
	echo 'grpc-message: containerd does not answer, or the node has no curl with HTTP/2' >"$work/headers"
	login=$((${#user} + ${#token} + 8)) size=$((${#image} + 8))
	[ -z "$token" ] || size=$((size + 4 + login))
	{
		bytes 0 0 $((size >> 16)) $((size >> 8)) "$size"
		begin_field 1 $((${#image} + 4)) && text_field 1 "$image"
		[ -z "$token" ] || { begin_field 2 "$login" && text_field 1 "$user" && text_field 2 "$token"; }
	} | curl -q -s --noproxy '*' --max-time 120 --http2-prior-knowledge --unix-socket "$address" -H 'content-type: application/grpc' -H 'te: trailers' \
		--data-binary @- -D "$work/heard" -o "$work/answer" "http://localhost/runtime.v1.ImageService/$1" || return
	[ "$1" = ImageStatus ] || mv "$work/heard" "$work/headers"
	[ "$(wc -c <"$work/answer")" -gt 5 ]
}

# The kubelet must not run while the old files are put back either.
providers_stop() { [ -z "$stopped" ] || control stop kubelet; }

providers_start() { [ -z "$stopped" ] || is_active kubelet || comes_back kubelet || die "kubelet did not come back. See: journalctl -u kubelet"; }

use_proxy() {
	[ ! -f "$dir/proxy.env" ] || while read -r variable; do export "${variable?}"; done <"$dir/proxy.env"
}

# Arguments: path, URL, SHA-256, advice. Without a URL, the image's program is taken as it is.
require_program() {
	digest=$(printf %s "$3" | tr A-F a-f)
	want "$1"
	if [ -f "$1" ] && [ -x "$1" ] && { [ -z "$2" ] || [ "$(checksum "$1")" = "$digest" ]; }; then
		return
	fi
	[ -n "$2" ] || die "$1 is missing or cannot be run. $4"
	for attempt in 1 2 3 4 5; do
		if download "$2"; then
			[ "$(checksum "$work/content")" = "$digest" ] ||
				die "the download for $1 has the SHA-256 $(checksum "$work/content"), not $digest. Correct the URL or the checksum"
			place file "$1" 755
			return
		fi
		say "attempt $attempt of 5 to download $1 failed"
		[ "$attempt" = 5 ] || sleep 3
	done
	die "$1 could not be downloaded. Check the URL and the node's way to it"
}

# A URL may be signed, so it stays out of the arguments and out of the tools' messages.
download() {
	use_proxy
	if command -v curl >/dev/null; then
		printf 'url = "%s"\n' "$(printf %s "$1" | sed 's/["\\]/\\&/g')" |
			curl -fsgL --connect-timeout 30 --max-time 300 -o "$work/content" -K -
	elif command -v wget >/dev/null; then
		printf '%s\n' "$1" | wget -q -T 300 -t 1 -O "$work/content" -i -
	else
		die "the node has neither curl nor wget to download with"
	fi
}
