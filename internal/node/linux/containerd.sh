# Finds containerd and its config files, and asks it what it makes of them.
#
# Each state of the files is a set in the work folder: now.1, now.2 and so on as they are, base.N without our
# changes, and new.N with the bundle's. The number is the file's place in $work/files.
# shellcheck shell=sh

toml_program='@toml.awk@ @edit.awk@ @hosts.awk@'
own_config=${root?}/etc/containerd/latchkey.toml
unit_drop_in=$root/etc/systemd/system/containerd.service.d/zz-latchkey.conf

# Arguments: a mode of toml.awk, and a file that need not exist.
toml() {
	{ [ ! -e "$2" ] || cat "$2"; echo; } |
		MODE=$1 APPLIED=${dir:?}/containerd.applied PROBLEM=${work:?}/problem awk "$toml_program"
}

# Prints the strings in the value that a listing has for a path.
strings_of() { sed -n "s/^$1|=//p" "$2" | grep -Eo "\"[^\"]*\"|'[^']*'" | sed 's/^.//;s/.$//;/^$/d'; }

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
	put "$work/content" "$own_config" 600 containerd
	printf '[Service]\nExecStart=\nExecStart=%s\n' \
		"${command_line%%"$config_word"*}$own_config${command_line#*"$config_word"}" >"$work/content"
	put "$work/content" "$unit_drop_in" 644 containerd
	config=$own_config
}

# Lists the config and what it imports, in the order in which containerd reads them. Sets $numbers.
read_configs() {
	printf '%s\n' "$config" >"$work/files"
	numbers='' n=1 marked=
	while file=$(sed -n "${n}p" "$work/files") && [ -n "$file" ]; do
		numbers="$numbers $n"
		{ [ ! -e "$file" ] || cat "$file"; } >"$work/now.$n"
		! grep -qs ' # latchkey:added' "$file" || marked=yes
		toml list "$file" >"$work/list.$n"
		strings_of imports "$work/list.$n" | while read -r pattern; do
			case $pattern in
			/*) pattern=$(rooted "$pattern") ;;
			*) pattern=${file%/*}/$pattern ;;
			esac
			IFS=
			for path in $pattern; do
				[ ! -f "$path" ] || grep -qxF "$path" "$work/files" || printf '%s\n' "$path" >>"$work/files"
			done
		done
		n=$((n + 1))
	done
	for n in $numbers; do
		MARKED=$marked toml undo "$work/now.$n" >"$work/base.$n"
		toml list "$work/base.$n" >"$work/list.$n"
	done
}

# Lists what containerd makes of a config. Its own messages can quote a password, so only $position gets out.
dump() {
	if ! "$program" --config "$1" config dump >"$work/dump" 2>"$work/dump.log" 9>&-; then
		position=$(sed -En 's/.*(row |\()([0-9]+)( column|,) [0-9]+.*/\2/p' "$work/dump.log" | tail -n 1)
		return 1
	fi
	toml list "$work/dump" >"$2" || die "$2 cannot be written"
}

# Dumps a set of files to $work/SET, from copies that import each other. The node's own are not touched.
view() {
	imports=
	for copy in $numbers; do
		[ "$copy" = 1 ] || imports="$imports'$work/shadow.$copy',"
	done
	for copy in $numbers; do
		IMPORTS=${imports:+"imports = [$imports]"} toml shadow "$work/$1.$copy" >"$work/shadow.$copy" || die "$work/shadow.$copy cannot be written"
		imports=
	done
	dump "$work/shadow.1" "$work/$1"
}

# Arguments: an expression for paths, and three listings. The third must have the second's settings where the path
# matches, and the first's elsewhere. If not, this fails and sets $setting.
agrees() {
	setting=$(OURS=$1 awk '!/=/ || /=(""|\047\047|\[\])$/ || /^(imports|version)[|]=/ { next }
		FILENAME == ARGV[3] { seen[$0] += 2; next }
		($0 ~ ENVIRON["OURS"]) == (FILENAME == ARGV[2]) { seen[$0] = 1 }
		END { for (s in seen) if ((seen[s] % 2 == 0 || seen[s] == 1) && (first == "" || s < first)) first = s; print first }' "$2" "$3" "$4" |
		sed 's/|=.*//;s/|/./g')
	[ -z "$setting" ]
}

is_same_view() { agrees '^$' "$work/$1" /dev/null "$work/$2"; }
