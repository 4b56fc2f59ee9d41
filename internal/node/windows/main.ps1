# One run: read the bundles, plan every change, check the plan, and only then touch the node.

function Open-Run {
    $Run.Dir = Get-Path 'C:/ProgramData/latchkey'
    $Run.Work = "$($Run.Dir)/work-$([guid]::NewGuid())"
    $Run.Journal = "$($Run.Dir)/journal"
    New-Folder $Run.Dir
    # cloudbase-init writes the bundles readable by all.
    foreach ($path in @($Run.Dir) + [IO.Directory]::GetFiles($Run.Dir, '*.bundle')) { Protect-Path $path }
    $Run.Lock = Invoke-Retried 'waiting for another run to end' { [IO.File]::Open("$($Run.Dir)/lock", 'OpenOrCreate', 'Write', 'None') } 100 -Quietly
    $Run.Log = "$($Run.Dir)/install.log"
    if ([IO.FileInfo]::new($Run.Log).Length -gt 1MB) {
        [IO.File]::Delete("$($Run.Log).1")
        [IO.File]::Move($Run.Log, "$($Run.Log).1")
    }
}

function Read-Bundles {
    foreach ($data in $Embedded) { Read-Bundle 'a bundle in this script' $data }
    foreach ($file in $BundleFiles) {
        $data = Read-File $ExecutionContext.SessionState.Path.GetUnresolvedProviderPathFromPSPath($file)
        if ($null -eq $data) { throw "the bundle $file does not exist" }
        Read-Bundle $file $data
    }
}

function Add-Bundle($Bundle) {
    Read-Originals $Bundle
    foreach ($r in Get-Records $Bundle 'program') { Add-Program $r }
    foreach ($r in Get-Records $Bundle 'file', 'rke2-file', 'service-file') {
        $path = Get-Path $r.Fields[0]
        $Bundle.Files[$path] = $r.Data[1]
        if ($r.Kind -eq 'rke2-file') { $Run.Readers[$path] = 'rke2' }
        if ($r.Kind -eq 'service-file') { $Run.Readers[$path] = $r.Fields[2] }
    }
    foreach ($r in Get-Records $Bundle 'kubelet-reads') { Set-KubeletReader (Get-Path $r.Fields[0]) }
    Add-HostFiles $Bundle
    Add-ImageList $Bundle
    Add-Files $Bundle
    if ($Bundle.Name -eq 'registry') { Add-KubeletLogins (Get-LoginsPath) }
    foreach ($r in Get-Records $Bundle 'kubelet-logins') { Add-KubeletLogins (Get-Path $r.Fields[0]) $r }
    $Run.Plan["$($Run.Dir)/$($Bundle.Name).bundle"] = $Bundle.Data
}

function Install-Bundles {
    $bundles = @(Read-Bundles)
    if (!$bundles) { throw 'no bundle was given. Usage: install.ps1 [-Live] [-RestartContainerd] BUNDLE...' }
    Find-Containerd
    Restore-EarlierRun
    $bundles = @($bundles | Where-Object { Test-Meant $_ })
    Select-InEffect $bundles
    Use-Proxy $bundles
    foreach ($r in Get-Records $bundles 'containerd') { Add-Containerd $r }
    Add-Configs $bundles
    foreach ($bundle in $bundles) { Add-Bundle $bundle }
    Add-Providers
    if (!$Live) { Add-RestartCheck }

    foreach ($r in Get-Records $bundles 'folder') { New-Folder (Get-Path $r.Fields[0]) }
    New-Rke2Folder
    Switch-Node
    if (!$Live) { Set-KubeletFlags }
    Set-HostSettings $bundles
    $Run.Pulling = [Diagnostics.Stopwatch]::StartNew()
    Invoke-SandboxPull
    Invoke-PrePull $bundles
}

try {
    Open-Run
    Install-Bundles
    if ($Run.Pending) { Write-Log 'done, restart pending' } else { Write-Log 'done' }
    exit 0
}
catch {
    $cause = Get-Cause $_
    # These are the words of Windows, of Wine and of Linux.
    if ($cause -match 'not enough space|disk full|no space left') { $cause = "the disk is full. Make room on it. $cause" }
    Write-Log "error: $cause"
    exit 1
}
finally {
    # A shim that still runs keeps its old file, and after a failed restore the old programs are there.
    if (!$Run.Damaged) { try { [IO.Directory]::Delete($Run.Work, $true) } catch {} }
    if ($Run.Lock) { $Run.Lock.Dispose() }
}
