# Runs as a HostProcess container, under Windows PowerShell 5.1. It installs what the pod's annotation
# assigns, and reports the result.
$ErrorActionPreference = 'Stop'
$volume = $PSScriptRoot
$drive = if ($env:LATCHKEY_ROOT) { $env:LATCHKEY_ROOT } else { 'C:' }
$held = "$drive/ProgramData/latchkey/registry.bundle"
# Only SYSTEM and Administrators can enter SYSTEM's profile.
$state = "$env:USERPROFILE/latchkey"
$previous = "$state/registry.previous"
$shell = [Diagnostics.Process]::GetCurrentProcess().MainModule.FileName

function Read-Text($Path) { if ([IO.File]::Exists($Path)) { [IO.File]::ReadAllText($Path) } else { '' } }

# Returns the exit code and the standard output.
function Invoke-Program($Path, $Arguments, $Stdin) {
    $start = [Diagnostics.ProcessStartInfo]::new($Path, $Arguments)
    $start.UseShellExecute = $false
    $start.RedirectStandardInput = $start.RedirectStandardOutput = $true
    $process = [Diagnostics.Process]::Start($start)
    try {
        $process.StandardInput.Write($Stdin)
        $process.StandardInput.Close()
        $output = $process.StandardOutput.ReadToEnd()
        $process.WaitForExit()
        @{ Code = $process.ExitCode; Output = $output }
    }
    finally { $process.Dispose() }
}

# Returns the installer's output.
function Invoke-Installer($Bundle, $Restart) {
    $options = '-NoProfile -NonInteractive -ExecutionPolicy Bypass -File'
    if (!$Restart) { return (Invoke-Program $shell "$options `"$volume/install.ps1`" -Live `"$Bundle`"" '').Output }

    # A restart of containerd may end this container, and the installer must live to start the kubelet
    # again. So it runs outside, where the pod's volume cannot be seen.
    # The volume's files are read-only, and Windows would neither delete nor overwrite a true copy of one.
    [IO.File]::WriteAllBytes("$state/install.ps1", [IO.File]::ReadAllBytes("$volume/install.ps1"))
    [IO.File]::WriteAllBytes("$state/next.bundle", [IO.File]::ReadAllBytes($Bundle))
    $command = "cmd.exe /s /c `"`"$shell`" $options `"$state/install.ps1`" -Live -RestartContainerd `"$state/next.bundle`" > `"$state/output`"`""
    $started = Invoke-CimMethod -ClassName Win32_Process -MethodName Create -Arguments @{ CommandLine = $command }
    if ($started.ReturnValue -ne 0) { throw "the installer could not be started (Win32_Process.Create returned $($started.ReturnValue))" }
    Wait-Process -Id $started.ProcessId -ErrorAction SilentlyContinue
    [IO.File]::Delete("$state/next.bundle")
    Read-Text "$state/output"
}

# Returns the result and the message, or nothing while the kubelet has not brought the new Secret.
function Install-Assignment($Assignment) {
    $revision, $mode, $restart, $null = $Assignment.Split('.')
    $bundle = "$volume/$revision.bundle"
    if ($mode -eq 'back') {
        $bundle = $previous
        if (![IO.File]::Exists($bundle)) { return 'done', '' }
    }
    elseif (![IO.File]::Exists($bundle)) { return }

    $null = [IO.Directory]::CreateDirectory($state)
    $current = Read-Text $held
    # A node that Latchkey has not touched holds the empty bundle.
    if (!$current) { $current = "latchkey-bundle 1 registry`nend`n" }
    if ($current -cne (Read-Text $bundle)) {
        [IO.File]::WriteAllText("$state/registry.changed", '')
        if ($mode -eq 'trial' -and ![IO.File]::Exists($previous)) {
            [IO.File]::WriteAllText("$previous.new", $current)
            [IO.File]::Move("$previous.new", $previous)
        }
    }
    $output = "$(Invoke-Installer $bundle ($restart -eq 'restart'))".Trim()
    try { [Console]::Out.WriteLine($output) } catch {}

    $last = ($output -split '\r?\n')[-1]
    if ($last -notmatch '^latchkey: done(, restart pending)?$') { return 'failed', ($last -replace '^latchkey: error: ') }
    if ($mode -ne 'trial') { [IO.File]::Delete($previous) }
    if ($last.EndsWith('pending')) { 'pending', '' } else { 'done', '' }
}

# curl is used because 5.1's web cmdlets cannot be given a CA. The token goes through its stdin.
function Send-Report($Report) {
    $body = '{\"data\":{\"' + (Read-Text "$volume/uid") + '\":\"' + $Report + '\"}}'
    $config = "`nheader = `"Authorization: Bearer $(Read-Text "$volume/token")`"`ndata-binary = `"$body`"`n"
    $servers = @(Read-Text "$volume/server")
    if ($env:KUBERNETES_SERVICE_HOST) { $servers += "https://${env:KUBERNETES_SERVICE_HOST}:$env:KUBERNETES_SERVICE_PORT" }
    foreach ($server in $servers -ne '') {
        # Before 8.11, Windows' curl cannot match an IP address to a certificate. Every API server's has this name too.
        $uri = [uri]$server
        foreach ($target in "`"$server", "--connect-to ::$($uri.Host):$($uri.Port) `"https://kubernetes.default.svc") {
            $arguments = '-q -fsSg -K - --noproxy "*" --ssl-no-revoke --connect-timeout 5 --max-time 20 -X PATCH ' +
            "--cacert `"$volume/ca.crt`" -H `"Content-Type: application/merge-patch+json`" " +
            "$target/api/v1/namespaces/latchkey-updater/configmaps/reports`""
            if ((Invoke-Program 'curl' $arguments $config).Code -eq 0) { return $true }
        }
    }
    $false
}

# The kubelet keeps this pod's Secret on disk, in a folder that local users may read.
$onDisk = "$drive/var/lib/kubelet/pods/$(Read-Text "$volume/uid")"
if ([IO.Directory]::Exists($onDisk)) {
    $acl = Get-Acl -LiteralPath $onDisk
    $acl.SetSecurityDescriptorSddlForm('D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)', 'Access')
    Set-Acl -LiteralPath $onDisk -AclObject $acl
}

$installed = $report = $sent = $result = ''
$idle = 0
while ($true) {
    $assignment = Read-Text "$volume/assignment"
    # Someone may have restarted containerd, or mended the node. A failed restart is not repeated.
    if ($idle -ge 150 -and $result -ne 'done' -and $installed -notlike '*.restart.*') { $installed = '' }
    if ($assignment -and $assignment -ne $installed) {
        try { $result, $message = Install-Assignment $assignment }
        catch { $result, $message = 'failed', $_.Exception.GetBaseException().Message }
        if ($result) {
            $installed, $idle = $assignment, 0
            $changed = if ([IO.File]::Exists("$state/registry.changed")) { 'changed' } else { 'same' }
            $message = $message -replace '[^ -~]', '?' -replace '"', "'" -replace '\\', '/' -replace '^(.{300}).*', '$1'
            $report = "$assignment $result $changed $message"
        }
    }
    if ($report -cne $sent) {
        if (Send-Report $report) { $sent = $report } else { Start-Sleep -Seconds 8 }
    }
    $idle++
    Start-Sleep -Seconds 2
}
