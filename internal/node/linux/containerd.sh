# Adds the bundle's settings to the node's own containerd config.
# shellcheck shell=sh

toml_program='@toml.awk@'
own_config=${root?}/etc/containerd/latchkey.toml
unit_drop_in=$root/etc/systemd/system/containerd.service.d/zz-latchkey.conf

# Arguments: a mode of toml.awk, and a file.
toml() { read_text "$2" | MODE=$1 EDITS=${work:?}/edits PROBLEM=$work/problem awk "$toml_program"; }

# Prints the strings in the value that a flat listing has for a path.
strings_of() { sed -n "s/^$1=//p" "$2" | grep -Eo "\"[^\"]*\"|'[^']*'" | sed 's/^.//;s/.$//;/^$/d'; }

# Sets $program, $config and the service's $command_line, in which $config_word names the config.
locate_containerd() {
	unit_file=$(control show containerd -p ExecStart -p Environment) || unit_file=
	command_line=$(printf '%s\n' "$unit_file" | sed -n 's/^ExecStart=.*argv\[]=\([^;]*\) ;.*/\1/p')
	config_word=$(printf '%s\n' "$command_line" | sed -En 's/.* (--config|-config|-c)[ =]([^ ]+).*/\2/p')
	config=${config_word:-/etc/containerd/config.toml}
	case $config in
	\$*)
		variable=$(printf %s "$config" | tr -cd A-Za-z0-9_)
		config=$(printf '%s\n' "$unit_file" | sed -En "s/^Environment=(.* )?$variable=([^ ]+).*/\\2/p")
		;;
	esac
	[ -z "$config" ] || config=$(rooted "$config")

	program=$(rooted "${command_line%% *}")
	if [ "${program##*/}" != containerd ] || [ ! -x "$program" ]; then
		program=$(command -v containerd) || program=
	fi
}

# Flatcar's config is in its read-only /usr, so the service is pointed at a copy.
adopt_config() {
	read_text "$config" >"$work/content"
	track containerd "$own_config"
	put "$work/content" "$own_config" 600
	printf '[Service]\nExecStart=\nExecStart=%s\n' \
		"${command_line%%"$config_word"*}$own_config${command_line#*"$config_word"}" >"$work/content"
	track containerd "$unit_drop_in"
	put "$work/content" "$unit_drop_in" 644
	config=$own_config reload=yes
}

release_config() {
	for path in "$unit_drop_in" "$own_config"; do
		track containerd "$path"
		drop "$path"
	done
	reload=yes
}

# Lists the config and what it imports, in the order in which containerd reads them.
config_files() {
	printf '%s\n' "$(editable "$config")"
	strings_of imports "$work/main" | while read -r pattern; do
		case $pattern in
		/*) pattern=$(rooted "$pattern") ;;
		*) pattern=${config%/*}/$pattern ;;
		esac
		IFS=
		for path in $pattern; do
			[ ! -f "$path" ] || printf '%s\n' "$(editable "$path")"
		done
	done
}

# On containerd 1.x the last file with a CRI section replaces that section in all the others.
choose_target() {
	target=$main
	"$program" --version | grep -Eq ' v?1\.[0-9]' || return 0
	while read -r path; do
		if toml list "$path" | grep '^plugins|io\.containerd\.grpc\.v1\.cri' >/dev/null; then target=$path; fi
	done <"$work/files"
}

# Writes the instructions for toml.awk, and the bundle's settings as a config of their own.
collect_edits() {
	version=$(sed -n 's/^version=//p' "$work/main")
	case $version in
	2) variant=2 ;;
	3 | 4) variant=3 ;;
	'')
		! grep -q '^plugins|' "$work/main" ||
			die "$config has no version line, which makes it version 1. Latchkey needs version 2, 3 or 4"
		variant=2
		[ "$target" != "$main" ] || echo @version >>"$work/edits"
		;;
	*) die "$config is not of version 2, 3 or 4, which are those that Latchkey knows" ;;
	esac
	echo "@variant $variant" >>"$work/edits"
	echo "version = $variant" >"$work/alone"

	encoded=$(printf %s "$variant" | base64)
	while read -r kind a b c d; do
		case $kind:$a in
		"containerd-login:$encoded")
			printf '@login %s\n' "$(decode "$b")" >>"$work/edits"
			decode "$c" | tee -a "$work/alone" >>"$work/edits"
			;;
		"containerd-key:$encoded")
			echo @key >>"$work/edits"
			printf '%s\n%s = %s\n' "$(decode "$b")" "$(decode "$c")" "$(decode "$d")" | tee -a "$work/alone" >>"$work/edits"
			;;
		containerd-hosts:*) printf '@hosts %s\n' "$(decode "$a")" >>"$work/edits" ;;
		esac
	done <"$work/records"

	hosts_folder=$root/etc/containerd/certs.d
	# containerd 2 looks in Docker's folder too, but only while config_path is not set.
	if [ -d "$root/etc/docker/certs.d" ]; then
		printf '@folders %s\n' "$hosts_folder:$root/etc/docker/certs.d"
	else
		printf '@folders %s\n' "$hosts_folder"
	fi >>"$work/edits"
}

# Lists what containerd makes of a config. Its own messages can quote a password, so only a position gets out.
dump() {
	if ! "$program" --config "$1" config dump >"$work/dump" 2>"$work/dump.log" 9>&-; then
		position=$(grep -Eo 'row [0-9]+ column [0-9]+|\([0-9]+, [0-9]+\)' "$work/dump.log" | tail -n 1)
		die "containerd refuses $target with Latchkey's changes${position:+, at $position}. Check the file as it is with: containerd config dump"
	fi
	toml list "$work/dump" >"$2"
}

# The candidate stands beside the target, where relative imports resolve.
check_candidate() {
	make_folder "${target%/*}"
	journal "$target.latchkey-try"
	# A config saved from 1.7's "config dump" imports itself, which here would bring the old file in.
	SELF=\"$target\" awk '{ if (at = index($0, ENVIRON["SELF"])) { at += length(ENVIRON["SELF"]) - 1; $0 = substr($0, 1, at - 1) ".latchkey-try" substr($0, at) } print }' \
		"$work/candidate" >"$target.latchkey-try"
	if [ "$target" = "$main" ]; then
		dump "$target.latchkey-try" "$work/effective"
	else
		printf "version = 2\nimports = ['%s']\n" "$target.latchkey-try" >"$work/importer"
		dump "$work/importer" "$work/effective"
	fi
	rm -f "$target.latchkey-try"
	socket=$(rooted "$(strings_of '\(plugins|io.containerd.server.v1.\)\{0,1\}grpc|address' "$work/effective" | tail -n 1)")
}

# Both listings come from the same containerd, so equal settings are spelled alike.
check_effect() {
	dump "$work/alone" "$work/expected"
	ours='\|registry\|configs\|.*\|auth\|'
	if grep -q '^sandbox' "$work/edits"; then ours="$ours|\\|(sandbox_image|pinned_images\\|sandbox)="; fi
	lost=$(grep -E "^[^=]*($ours)" "$work/expected" | grep -vxFf "$work/effective" | sed 's/=.*//;s/|/./g;q')
	[ -z "$lost" ] || die "a file that $config imports overrides $lost. Remove that setting from it"

	grep -q '^@hosts' "$work/edits" || return 0
	! grep -q '^[^=]*|registry|mirrors|[^=]*=' "$work/effective" ||
		die "a file that $config imports sets registry.mirrors, which cannot stand beside config_path. Move them to registryAuth.mirrors"
	folder=$(strings_of 'plugins|io\.containerd\.[a-z1.]*|registry|config_path' "$work/effective" | head -n 1)
	[ -n "$folder" ] || die "a file that $config imports empties registry.config_path. Remove that setting from it"
	hosts_folder=$(rooted "${folder%%:*}")
}

switch_config() {
	track containerd "$1"
	if [ -s "$work/candidate" ]; then put "$work/candidate" "$1" 600; else drop "$1"; fi
}

undo_edits() {
	target=$1
	grep -Eqs '^#latchkey:off | # latchkey:added.?$' "$target" || return 0
	toml undo "$target" >"$work/candidate"
	[ -z "$program" ] || check_candidate
	switch_config "$target"
}

# Sets $hosts_folder if the bundle has files for it.
configure_containerd() {
	locate_containerd
	edited=
	if grep -q '^containerd-' "$work/records"; then
		[ -n "$program" ] || die "containerd is not on this node. Install it in the image, or in a command before Latchkey's"
		[ -n "$config" ] || die "containerd.service gives its config as $config_word, which Latchkey cannot follow. Give it a plain path"
		if is_read_only "$config"; then adopt_config; fi
		edited=yes
	elif [ "$config" = "$own_config" ]; then
		release_config
		return
	elif [ ! -f "$config" ]; then
		return 0
	fi

	toml list "$config" >"$work/main"
	config_files | awk '!seen[$0]++' >"$work/files"
	main=$(head -n 1 "$work/files")
	if [ -n "$edited" ]; then
		choose_target
		edited=$target
	fi
	while read -r file <&5; do
		[ "$file" = "$edited" ] || undo_edits "$file"
	done 5<"$work/files"
	[ -n "$edited" ] || return 0

	target=$edited
	: >"$work/edits"
	collect_edits
	toml merge "$target" >"$work/candidate" || die "$target $(cat "$work/problem")"
	check_candidate
	check_effect
	switch_config "$target"
}
