package node

func windowsInstaller() []byte { return []byte("exit 1\n") }
