package windows_test

import "testing"

const tableV2 = `plugins."io.containerd.grpc.v1.cri"`

func TestLoginsAreRefusedOnANodeWithoutContainerd(t *testing.T) {
	t.Parallel()
	bareMachine(t).wantRefusal(registryBundle(t, login(password)), "containerd is not installed", "windowsRuntime.containerd")
}

func TestTheServicesCommandLineAndConfigSayWhereThingsAre(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{`--config "C:\my runtime\c.toml"`, `"--config=C:\my runtime\c.toml"`, `-c "C:/my runtime/c.toml"`} {
		m := bareMachine(t)
		m.write("C:/my runtime/containerd.exe", standIn(t, "1.7.30"))
		m.write("C:/my runtime/c.toml", "version = 2\n[grpc]\naddress = '"+m.address+"'")
		m.startServices("")
		m.services["containerd"].PathName = `C:\my runtime\containerd.exe --run-service ` + flag

		m.bootstrap(registryBundle(t, login(password)))
		equal(t, "the password", password, m.setting("C:/my runtime/c.toml", criV2+originAuth+"password"))
		m.wantRestart()
	}
}
