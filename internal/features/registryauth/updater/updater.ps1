# Runs as a HostProcess container, under Windows PowerShell 5.1. It installs what the pod's annotation
# assigns, and reports the result.
$ErrorActionPreference = 'Stop'
$volume = $PSScriptRoot
$drive = if ($env:LATCHKEY_ROOT) { $env:LATCHKEY_ROOT } else { 'C:' }
$held = "$drive/ProgramData/latchkey/registry.bundle"
# Only SYSTEM and Administrators can enter SYSTEM's profile.
$state = "$env:USERPROFILE/latchkey"
$previous = "$state/registry.previous"
# Names the order whose restart has not ended well. That restart may have ended the container that began it.
$tried = "$state/restart.tried"
$shell = [Diagnostics.Process]::GetCurrentProcess().MainModule.FileName

function Read-Text($Path) { if ([IO.File]::Exists($Path)) { [IO.File]::ReadAllText($Path) } else { '' } }

# While the kubelet refreshes the volume, a read can fail for a moment.
function Read-Volume($Name) { try { Read-Text "$volume/$Name" } catch { '' } }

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

# Returns the installer's output. It runs from a copy, which neither a refresh of the volume nor the end of the pod disturbs.
function Invoke-Installer($Script, $Bundle, $Restart, $Provider) {
    $run = "-NoProfile -NonInteractive -ExecutionPolicy Bypass -File `"$state/install.ps1`" -Live `"$state/next.bundle`""
    [IO.File]::WriteAllText("$state/install.ps1", $Script)
    [IO.File]::WriteAllText("$state/next.bundle", $Bundle)
    if ($Provider) {
        [IO.File]::WriteAllText("$state/provider.bundle", $Provider)
        $run += " `"$state/provider.bundle`""
    }
    if (!$Restart) { return (Invoke-Program $shell $run '').Output }

    # A restart of containerd may end this container, and the installer must live to start the kubelet again.
    $command = "cmd.exe /s /c `"`"$shell`" $run -RestartContainerd > `"$state/output`"`""
    $started = Invoke-CimMethod -ClassName Win32_Process -MethodName Create -Arguments @{ CommandLine = $command }
    if ($started.ReturnValue -ne 0) { throw "the installer could not be started (Win32_Process.Create returned $($started.ReturnValue))" }
    Wait-Process -Id $started.ProcessId -ErrorAction SilentlyContinue
    Read-Text "$state/output"
}

function Test-Installing {
    $lock = "$drive/ProgramData/latchkey/lock"
    try { if ([IO.File]::Exists($lock)) { [IO.File]::Open($lock, 'Open', 'Write', 'None').Dispose() } } catch { $true }
}

# Returns the result and the message. It returns nothing while the kubelet has not brought the new Secret,
# and while an installer that an earlier container began still runs.
function Install-Assignment($Assignment) {
    $revision, $mode, $restart, $attempt = $Assignment.Split('.')
    if (Test-Installing) { return }
    $bundle = if ($mode -eq 'back') { Read-Text $previous } else { Read-Volume "$revision.bundle" }
    if ($mode -eq 'back' -and !$bundle) { return 'done', '' }
    $script = Read-Volume 'install.ps1'
    $provider = if ($mode -ne 'back' -and $attempt -match '-(.+)') { "$(Read-Volume "$($Matches[1]).provider")" }
    if (!$bundle -or !$script -or $provider -eq '') { return }

    $null = [IO.Directory]::CreateDirectory($state)
    $current = Read-Text $held
    # A node that Latchkey has not touched holds the empty bundle.
    if (!$current) { $current = "latchkey-bundle 1 registry`nend`n" }
    if ($current -cne $bundle) {
        [IO.File]::WriteAllText("$state/registry.changed", '')
        if ($mode -eq 'trial' -and ![IO.File]::Exists($previous)) {
            [IO.File]::WriteAllText("$previous.new", $current)
            [IO.File]::Move("$previous.new", $previous)
        }
    }
    $order, $mayRestart = "$revision.$mode.$attempt", ($restart -eq 'restart')
    if ((Read-Text $tried) -cne $order) { [IO.File]::Delete($tried) }
    if ($mayRestart -and [IO.File]::Exists($tried)) { $output = Read-Text "$state/output" }
    else {
        if ($mayRestart) { [IO.File]::Delete("$state/output"); [IO.File]::WriteAllText($tried, $order) }
        $output = Invoke-Installer $script $bundle $mayRestart $provider
    }
    [IO.File]::Delete("$state/next.bundle")
    $outcome = Read-Output $output
    if ($outcome[0] -ne 'failed' -and $mayRestart) { [IO.File]::Delete($tried) }
    if ($outcome[0] -ne 'failed' -and $mode -ne 'trial') { [IO.File]::Delete($previous) }
    $outcome
}

function Read-Output($Output) {
    $Output = "$Output".Trim()
    if ($Output -ne 'latchkey: done') { try { [Console]::Out.WriteLine($Output) } catch {} }
    $last = ($Output -split '\r?\n')[-1]
    if ($last -notmatch '^latchkey: done(, restart pending)?$') { return 'failed', ($last -replace '^latchkey: error: ') }
    if ($last.EndsWith('pending')) { 'pending', '' } else { 'done', '' }
}

# Installs the node's own bundle again, which undoes what others have changed. It restarts nothing, since
# only the controller knows whose turn that is. After three repairs the other program is left to win for two hours.
function Repair-Node {
    if (++$drift.Quiet -ge 40) { $drift.Repairs = 0 }
    $script, $bundle = (Read-Volume 'install.ps1'), (Read-Text $held)
    if ($drift.Repairs -ge 3 -or !$script -or !$bundle) { return }
    $output = Invoke-Installer $script $bundle $false
    [IO.File]::Delete("$state/next.bundle")
    $outcome = Read-Output $output
    if ($outcome[0] -eq 'failed' -or $output -notmatch '(?m)^latchkey: wrote ([^\r\n]*)') { return $outcome }
    $drift.Quiet = 0
    if (++$drift.Repairs -lt 3) { return $outcome }
    'failed', "another program keeps changing $($Matches[1]), so the updater has stopped repairing it. Stop that program from writing there"
}

# curl is used because 5.1's web cmdlets cannot be given a CA. The token goes through its stdin.
function Send-Report($Report) {
    $body = '{\"data\":{\"' + $uid + '\":\"' + $Report + '\"}}'
    $config = "`nheader = `"Authorization: Bearer $(Read-Volume 'token')`"`ndata-binary = `"$body`"`n"
    $servers = @(Read-Volume 'server')
    if ($env:KUBERNETES_SERVICE_HOST) { $servers += "https://$($env:KUBERNETES_SERVICE_HOST -replace '.*:.*', '[$0]'):$env:KUBERNETES_SERVICE_PORT" }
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

while (!($uid = Read-Volume 'uid')) { Start-Sleep -Seconds 1 }

# The kubelet keeps this pod's Secret on disk, in a folder that local users may read.
$onDisk = "$drive/var/lib/kubelet/pods/$uid"
if ([IO.Directory]::Exists($onDisk)) {
    $acl = Get-Acl -LiteralPath $onDisk
    $acl.SetSecurityDescriptorSddlForm('D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)', 'Access')
    Set-Acl -LiteralPath $onDisk -AclObject $acl
}

$installed = $report = $sent = $result = ''
$idle, $sound, $drift = 0, $false, @{}
while ($true) {
    $assignment, $outcome = (Read-Volume 'assignment'), $null
    try {
        if ($idle -ge 90) {
            $idle = 0
            if ($sound -and $installed -notlike '*.trial.*') { $outcome = Repair-Node }
            # Someone may have restarted containerd, or mended the node.
            elseif ($result -ne 'done' -and $installed -notlike '*.restart.*') { $installed = '' }
        }
        if ($assignment -and $assignment -ne $installed) {
            $installed, $sound, $idle, $drift = $assignment, $false, 0, @{ Repairs = 0; Quiet = 0 }
            $outcome = Install-Assignment $assignment
            if ($outcome) { $sound = $outcome[0] -ne 'failed' } else { $installed = '' }
        }
    }
    catch { $outcome = 'failed', $_.Exception.GetBaseException().Message }
    if ($outcome) {
        $result, $message = $outcome
        $changed = if ([IO.File]::Exists("$state/registry.changed")) { 'changed' } else { 'same' }
        $message = $message -replace '[^ -~]', '?' -replace '"', "'" -replace '\\', '/' -replace '^(.{300}).*', '$1'
        $report = "$installed $result $changed $message"
    }
    if ($report -cne $sent) {
        if (Send-Report $report) { $sent = $report } else { Start-Sleep -Seconds 8 }
    }
    $idle++
    Start-Sleep -Seconds 2
}
