package node

func linuxInstaller() []byte { return []byte("exit 1\n") }
