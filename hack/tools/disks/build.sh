#!/bin/sh
# Builds the disk of a test node in a folder, from the packages of Debian and conda-forge.
#
#   build.sh linux|windows FOLDER
set -eu
disk=$2.part

# Mounts are made in a namespace, so that an interrupted build leaves none on the host.
debian() {
	unshare --mount mmdebstrap --quiet --variant=apt --include="$2" --dpkgopt=force-unsafe-io \
		--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/man/*' \
		--dpkgopt='path-exclude=/usr/share/locale/*' "$1" "$disk"
}

for_windows() {
	micromamba create --yes --quiet --always-copy --prefix "$disk/opt/conda" --platform win-64 --override-channels --channel conda-forge "$@"
}

# The script runs in the disk, with no network.
inside() {
	unshare --net --mount --pid --fork --root="$disk" --mount-proc \
		env -i PATH=/usr/bin HOME=/root WINEPREFIX=/wine WINEDEBUG=-all XDG_RUNTIME_DIR=/run sh -ec "$1"
}

rm -rf "$disk"
mkdir -p "${disk%/*}"
case $1 in
linux)
	debian bookworm systemd,systemd-sysv,dbus,cloud-init,mawk,gawk,busybox,curl,mount
	;;
windows)
	debian trixie wine,wine64,bsdutils,mount
	for_windows powershell=7.5.4 libarchive=3.8.5
	# The override keeps Wine from looking for Mono and Gecko.
	inside 'WINEDLLOVERRIDES="mscoree=;mshtml=" wineboot --init 2>/dev/null
		wine reg add "HKLM\\System\\CurrentControlSet\\Control\\Session Manager\\Environment" /f /v PATH /t REG_EXPAND_SZ \
			/d "%SystemRoot%\\system32;%SystemRoot%;C:\\pwsh;C:\\k;C:\\libarchive" >/dev/null
		wineserver --wait
		cd /wine/drive_c
		mv /opt/conda/powershell pwsh
		mv /opt/conda/Library/bin libarchive
		rm -r /opt/conda windows/system32/WindowsPowerShell
		cp pwsh/pwsh.exe pwsh/powershell.exe
		cp libarchive/bsdtar.exe windows/system32/tar.exe
		echo disable >/wine/.update-timestamp'
	;;
esac
rm -rf "$2"
mv "$disk" "$2"
