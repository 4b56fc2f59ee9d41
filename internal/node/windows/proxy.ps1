# Gives the services the variables in proxy.env, and the installer's own downloads too.

function Use-Proxy($Bundles) {
    $text = ConvertFrom-Data (Read-File "$($Run.Dir)/proxy.env")
    foreach ($bundle in $Bundles | Where-Object { $_.Name -eq 'registry' }) { $text = Get-Records $bundle 'service-file' | ForEach-Object { $_.Fields[1] } }
    foreach ($line in "$text" -split '\n' -ne '') { $name, $value = $line -split '=', 2; [Environment]::SetEnvironmentVariable($name, $value) }
}

# A service's own variables are kept in a second value, and come back when the file has gone.
function Set-ServiceProxy($Key, $Ours) {
    $now, $own = @($Key.GetValue('Environment') | Where-Object { $_ }), $Key.GetValue('LatchkeyReplaced')
    if (!$Ours -and $null -eq $own) { return }
    $proxy = '^(https?|no)_proxy='
    if ($null -eq $own) { $own = @($now -match $proxy) -join "`n" }
    if ($Ours) {
        # Every user may read a service's key, and a proxy's URL may hold a password.
        $acl = [Security.AccessControl.RegistrySecurity]::new()
        $acl.SetSecurityDescriptorSddlForm('D:P(A;CI;KA;;;SY)(A;CI;KA;;;BA)', 'Access')
        $Key.SetAccessControl($acl)
        $Key.SetValue('LatchkeyReplaced', $own)
    }
    $wanted = [string[]](@($now -notmatch $proxy) + @(if ($Ours) { $Ours } else { $own -split '\n' -ne '' }))
    if ($wanted) { $Key.SetValue('Environment', $wanted) } else { $Key.DeleteValue('Environment', $false) }
    if (!$Ours) { $Key.DeleteValue('LatchkeyReplaced', $false) }
}

function Sync-Proxy {
    $file = "$($Run.Dir)/proxy.env"
    if (!$Run.Plan.Contains($file)) { return }
    $ours, $machine = @(Get-Lines $file), [Microsoft.Win32.Registry]::LocalMachine
    foreach ($name in $(if ($Run.Readers[$file] -eq 'rke2') { 'rke2' } else { 'containerd', 'kubelet' })) {
        $path = "SYSTEM\CurrentControlSet\Services\$name"
        # RKE2's service is added after the installer has run.
        if ($ours -and $name -eq 'rke2') { $machine.CreateSubKey($path).Dispose() }
        $key = $machine.OpenSubKey($path, 'ReadWriteSubTree', 'FullControl')
        if ($key) { try { Set-ServiceProxy $key $ours } finally { $key.Dispose() } }
    }
}
