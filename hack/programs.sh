#!/bin/sh
# Gets those of the named programs that are neither in .cache nor on PATH: from conda-forge if
# micromamba is installed, and otherwise with Go. The tests that need a program which neither can
# give are skipped, except in CI.
set -eu
cd "$(dirname "$0")/.."

kubernetes=1.34.3
golangci_lint=2.12.2
actionlint=1.7.12
kustomize=5.8.1

package() {
	case $1 in
	kube-apiserver | kube-controller-manager) echo "kubernetes-server=$kubernetes" ;;
	etcd) echo etcd=3.4.16 ;;
	kubelet | kubeadm) echo "kubernetes-node=$kubernetes" ;;
	kubectl) echo "kubernetes-client=$kubernetes" ;;
	golangci-lint) echo "golangci-lint=$golangci_lint" ;;
	actionlint) echo "actionlint=$actionlint" ;;
	kustomize) echo "kustomize=$kustomize" ;;
	helm) echo kubernetes-helm=4.2.0 ;;
	pwsh) echo powershell=7.6.6 ;;
	shellcheck) echo shellcheck=0.11.0 ;;
	tilt) echo tilt=0.36.3 ;;
	runc) echo runc=1.4.1 ;;
	esac
}

present() {
	for folder in bin conda/bin envtest/bin; do
		[ ! -x ".cache/$folder/$1" ] || return 0
	done
	case $1 in
	# Another version has other findings.
	golangci-lint) return 1 ;;
	# The tests with a real node need Linux.
	kubelet | kubeadm | runc) [ "$(uname -s)" = Linux ] || return 0 ;;
	esac
	command -v "$1" >/dev/null
}

from_conda() {
	packages=$(for program; do present "$program" || package "$program"; done | sort -u | xargs)
	[ -n "$packages" ] && command -v micromamba >/dev/null || return 0
	echo "Installing $packages with micromamba"
	verb=create
	[ ! -d .cache/conda/conda-meta ] || verb=install
	# shellcheck disable=SC2086 # One word for each package.
	micromamba "$verb" --yes --quiet --prefix "$PWD/.cache/conda" --override-channels --channel conda-forge $packages ||
		echo "micromamba failed. Trying other sources."
}

from_envtest() {
	echo "Fetching etcd, kube-apiserver and kubectl with setup-envtest"
	store=$(go tool -C hack/tools/dev setup-envtest use "${kubernetes%.*}.x" --bin-dir "$PWD/.cache/envtest" --print path) || return 0
	# It leaves its folder read-only, which would stop "rm -r .cache".
	chmod -R u+w .cache/envtest
	ln -sfn "$store" .cache/envtest/bin
}

from_source() {
	echo "Building $1 (up to a few minutes the first time)"
	GOBIN="$PWD/.cache/bin" go install "$1"
}

mkdir -p .cache
from_conda "$@"
for program; do
	present "$program" || case $program in
	etcd | kube-apiserver | kubectl) from_envtest ;;
	golangci-lint) from_source "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$golangci_lint" ;;
	actionlint) from_source "github.com/rhysd/actionlint/cmd/actionlint@v$actionlint" ;;
	kustomize) from_source "sigs.k8s.io/kustomize/kustomize/v5@v$kustomize" ;;
	esac
	if ! present "$program"; then
		echo "$program is missing. Put it on PATH, or install micromamba and run make again." >&2
		[ -z "${CI:-}" ] && [ "$program" != etcd ] && [ "$program" != kube-apiserver ] || exit 1
	fi
done
