#!/bin/sh
# Builds a Debian root with OpenStack's Keystone in a folder, and a database with the user admin.
#
#   build.sh FOLDER
set -eu
root=$1.part
rm -rf "$root"
mkdir -p "${root%/*}"
# Mounts are made in a namespace, so that an interrupted build leaves none on the host.
unshare --mount mmdebstrap --quiet --variant=apt --include=python3-keystone --dpkgopt=force-unsafe-io \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' bookworm "$root"

mkdir -p "$root/etc/keystone" "$root/state"
# The cheapest hash and a cache keep requests quick.
cat >"$root/etc/keystone/keystone.conf" <<END
[database]
connection = sqlite:////state/keystone.db
[identity]
password_hash_rounds = 4
[cache]
enabled = true
backend = oslo_cache.dict
END
unshare --net --root="$root" env -i PATH=/usr/bin sh -ec '
	keystone-manage db_sync
	keystone-manage fernet_setup --keystone-user root --keystone-group root
	keystone-manage credential_setup --keystone-user root --keystone-group root
	keystone-manage bootstrap --bootstrap-password admin' >"$root/setup.log" 2>&1 || { cat "$root/setup.log"; exit 1; }
# Keystone writes while it still reads on another connection, which SQLite allows only in this mode.
unshare --net --root="$root" /usr/bin/python3 -c 'import sqlite3; sqlite3.connect("/state/keystone.db").execute("PRAGMA journal_mode=WAL")'
rm -rf "$1"
mv "$root" "$1"
