# Adds the bundle's settings to the node's own containerd config, if containerd then sees those and no other change.
# shellcheck shell=sh

cri='^plugins[|]io[.]containerd[.](grpc[.]v1[.]cri|cri[.]v1[.](images|runtime))[|]'

# Prints the strings of one of CRI's settings in a view.
cri_setting() { strings_of "plugins|io[^|]*|$1" "${work:?}/$2"; }

is_containerd() { printf %s "$release" | grep -Eq " v?$1\."; }

# Sets $header_hosts, which need no login in the config because containerd sends the one in hosts.toml.
# Before 2.1 it does not send that to a token service. From then on it would send both.
choose_headers() {
	header_hosts=' ' drop_headers=
	! is_containerd '(1\.[0-9]+|2\.0)' || return 0
	while read -r kind a; do
		[ "$kind" = mirror-login ] || continue
		header_hosts="$header_hosts$a "
		# The node's own sandbox image is pulled with the login in the config.
		case $(cri_setting 'pinned_images|sandbox' base) in "$(decode "$a")"/*) drop_headers=yes ;; esac
	done <"$work/records"
	[ -z "$drop_headers" ] || header_hosts=' '
}

add_key() {
	printf '%s\n%s = %s\n' "$1" "$2" "$3" >>"$work/alone.1"
	case $2 in
	sandbox*) ours="$ours|(sandbox_image|pinned_images[|]sandbox)[|]" ;;
	*) ours="$ours|(registry[|])?$2[|]" ;;
	esac
}

# Writes the bundle's settings as a config of that version, and sets $ours to an expression for their paths.
collect_settings() {
	echo "version = $1" >"$work/alone.1"
	ours=- logins='' encoded=$(printf %s "$1" | base64)
	while read -r kind a b c d; do
		case $kind:$a in
		"containerd-login:$encoded")
			host=$(decode "$b" | sed 's/[.]/[.]/g')
			ours="$ours|registry[|](configs[|]${host}[|]auth[|]|auths[|](https?://)?${host}[/|])"
			case $header_hosts in *" $b "*) continue ;; esac
			decode "$c" >>"$work/alone.1"
			logins=yes
			;;
		"containerd-key:$encoded") add_key "$(decode "$b")" "$(decode "$c")" "$(decode "$d")" ;;
		esac
	done <"$work/records"
	[ -z "$host_files" ] || collect_hosts_settings "$1"
	ours="$cri($ours)"
}

collect_hosts_settings() {
	ours="$ours|registry[|](mirrors|configs[|][^|]*[|]tls)[|]"
	folders=$(cri_setting 'registry|config_path' base)
	if [ -z "$folders" ]; then
		folders=${root?}/etc/containerd/certs.d
		# containerd 2 looks in Docker's folder too, but only while config_path is not set.
		[ ! -d "$root/etc/docker/certs.d" ] || folders=$folders:$root/etc/docker/certs.d
		[ "$1" = 2 ] && plugin=grpc.v1.cri || plugin=cri.v1.images
		add_key "[plugins.\"io.containerd.$plugin\".registry]" config_path "'$folders'"
	fi
	# The transfer service, which pulls unless the config has a login, takes several folders for one path.
	if [ -z "$logins" ] && [ "${folders#*:}" != "$folders" ] && grep -q '|use_local_image_pull|=false' "$work/base"; then
		add_key '[plugins."io.containerd.cri.v1.images"]' use_local_image_pull true
	fi
	printf '%s\n' "$folders" | tr : '\n' | while read -r folder; do printf '%s\n' "$(rooted "$folder")"; done >"$work/folders"
	hosts_folder=$(head -n 1 "$work/folders")
}

# Makes the set "new" with the table names of that version. If containerd does not take it as meant, this fails and sets $why.
try_version() {
	collect_settings "$1"
	dump "$work/alone.1" "$work/alone" || die "containerd refuses Latchkey's own settings"
	[ -z "$logins" ] || grep -q '|registry|configs|.*|auth|' "$work/alone" ||
		die "this containerd ignores the logins under registry.configs, as those from 2.7 on do. Use an older one"
	for n in ${numbers?}; do
		[ "$n" = "$target" ] && add=$work/alone.1 || add=/dev/null
		[ "$n" = 1 ] && [ -z "$version" ] && add_version=yes || add_version=
		: >"$work/problem"
		if ! OURS=$ours ADD=$add VERSION=$add_version HOSTS=$host_files toml merge "$work/base.$n" >"$work/new.$n"; then
			why="$(sed -n "${n}p" "$work/files") $(cat "$work/problem")"
			return 1
		fi
	done
	if ! view new; then
		why="containerd refuses $config with Latchkey's settings, though not without them"
		return 1
	fi
	agrees "$ours" "$work/base" "$work/alone" "$work/new" && return
	why="with Latchkey's settings in $config, containerd would load another ${setting?} than it should. Bring the file and its imports to one version, with \"containerd config migrate\""
	return 1
}

add_settings() {
	version=$(sed -n 's/^version|=//p' "$work/list.1")
	case $version:$(grep -c '^plugins|.' "$work/list.1" || :) in
	2:* | :0) versions='2 3' ;;
	[34]:*) versions='3 2' ;;
	*) die "$config is not of config version 2, 3 or 4. Convert it with \"containerd config migrate\"" ;;
	esac
	view base || die "containerd refuses $config or a file that it imports${position:+, near line $((position - 1))}, also without Latchkey's settings. See: containerd config dump"
	if [ "$numbers" != ' 1' ] || grep -q '^imports|' "$work/list.1"; then
		! dump "$config" "$work/real" || { view now && is_same_view real now; } || die "Latchkey cannot follow the imports of $config. Give them as paths, with * only in a file's name"
	fi

	release=$("${program?}" --version) target=1
	# On containerd 1.x the last file with a CRI section replaces that section in all the others.
	if is_containerd '1\.[0-9]+'; then
		versions=2
		for n in $numbers; do
			! grep -q '^plugins|io\.containerd\.grpc\.v1\.cri|' "$work/list.$n" || target=$n
		done
	fi
	choose_headers
	# containerd 2 knows both table names, and in one file the old ones hide the new.
	for each in $versions; do
		! try_version "$each" || return 0
		first_why=${first_why:-$why}
	done
	die "$first_why"
}

# Writes a set of files. A change that containerd would not notice needs no restart.
write_configs() {
	changed='' readers=
	for n in $numbers; do
		[ "$(checksum "$work/$1.$n")" = "$(checksum "$work/now.$n")" ] || changed="$changed $n"
	done
	if [ -n "$changed" ]; then
		{ [ -n "$program" ] && view now && { [ -s "$work/$1" ] || view "$1"; } && is_same_view now "$1"; } || readers=containerd
	fi
	# The file with the logins is closed to other users even if it has not changed.
	for n in $changed $target; do
		file=$(editable "$(sed -n "${n}p" "$work/files")")
		if [ -s "$work/$1.$n" ]; then put "$work/$1.$n" "$file" 600 "$readers"; else drop "$file" "$readers"; fi
	done
}

# Sets $hosts_folder if the bundle has files for it.
configure_containerd() {
	locate_containerd
	host_files=$(sed -n 's/^containerd-hosts \([^ ]*\).*/\1/p' "$work/records" | while read -r a; do printf ' %s' "$(decode "$a")"; done)
	if grep -q '^containerd-' "$work/records"; then
		[ -n "$program" ] || die "containerd is not on this node. Install it in the image, or in a command before Latchkey's"
		[ -n "${config?}" ] || die "containerd.service gives its config as ${config_word?}, which Latchkey cannot follow. Give it a plain path"
		if is_read_only "$config"; then adopt_config; fi
		read_configs
		add_settings
		write_configs new
		toml list "$work/alone.1" >"$work/content"
		put "$work/content" "${dir:?}/containerd.applied" 600
		return
	elif [ "$config" = "${own_config?}" ]; then
		drop "${unit_drop_in?}" containerd
		drop "$own_config" containerd
	elif [ -f "$config" ]; then
		read_configs
		target=
		write_configs base
	fi
	drop "$dir/containerd.applied"
}
