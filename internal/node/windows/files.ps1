# Plans changes to files, makes them, and takes them back.
#
# Content is held as base64: it is exact, and PowerShell's comparison of other text ignores some characters.

function Read-File($Path) { if ([IO.File]::Exists($Path)) { [Convert]::ToBase64String([IO.File]::ReadAllBytes($Path)) } }

function Get-Planned($Path) { if ($Run.Plan.Contains($Path)) { $Run.Plan[$Path] } else { Read-File $Path } }

function Get-Lines($Path) { (ConvertFrom-Data (Read-File $Path)) -split '\r?\n' -ne '' }

function Test-Changed($Path) { ![object]::Equals((Read-File $Path), (Get-Planned $Path)) }

function New-PrivateFile($Path, $Data) {
    New-Folder (Get-Folder $Path)
    [IO.File]::Delete($Path)
    [IO.File]::Open($Path, 'CreateNew', 'Write', 'None').Dispose()
    Protect-Path $Path
    # An ACL does not close a handle from before it was set, but this fails while there is one.
    $stream = Invoke-Retried "opening $Path" { [IO.File]::Open($Path, 'Open', 'Write', 'None') }
    try {
        $bytes = [Convert]::FromBase64String($Data)
        $stream.Write($bytes, 0, $bytes.Length)
        $stream.Flush($true)
    }
    finally { $stream.Dispose() }
}

function Write-File($Path, $Data) {
    if ($null -eq $Data) {
        if ([IO.File]::Exists($Path)) { [IO.File]::Delete($Path) }
        # An empty folder for a host would hide _default from containerd.
        $folder = Get-Folder $Path
        if ($Path -match '/hosts\.toml$|/_latchkey/' -and [IO.Directory]::Exists($folder) -and ![IO.Directory]::GetFileSystemEntries($folder)) { [IO.Directory]::Delete($folder) }
        return
    }
    $new = "$Path.latchkey"
    try {
        New-PrivateFile $new $Data
        if (![IO.File]::Exists($Path)) { return [IO.File]::Move($new, $Path) }
        # Windows gives the new file the ACL of the one that it replaces.
        Protect-Path $Path
        # A virus scanner, or the kubelet, may have the file open for a moment.
        Invoke-Retried "replacing $Path" { [IO.File]::Replace($new, $Path, [NullString]::Value) }
    }
    finally { if ([IO.File]::Exists($new)) { [IO.File]::Delete($new) } }
}

# Until RKE2 restarts, the hosts.toml that it wrote names the old CAs, and containerd fails a pull if one is gone.
function Test-NamedByRke2($Path) {
    $folder = Get-Path 'C:/var/lib/rancher/rke2/agent/etc/containerd/certs.d'
    if (!$Live -or $RestartContainerd -or $Path -notmatch '/rke2/latchkey/.+' -or ![IO.Directory]::Exists($folder)) { return }
    $name = $Matches[0]
    [IO.Directory]::GetFiles($folder, 'hosts.toml', 'AllDirectories') | Where-Object { (ConvertFrom-Data (Read-File $_)).Contains($name) }
}

# NAME.files lists a bundle's whole files, each with the service that reads it and what was there before.
function Read-Originals($Bundle) {
    $Bundle.Originals = @{}
    foreach ($line in Get-Lines "$($Run.Dir)/$($Bundle.Name).files") {
        $path, $service, $original = $line -split '\|'
        $Bundle.Originals[$path] = if ($original -cne '-') { $original } else { $null }
        if ($service) { $Run.Readers[$path] = $service }
    }
}

function Get-Original($Bundle, $Path) { if ($Bundle.Originals.Contains($Path)) { $Bundle.Originals[$Path] } else { Read-File $Path } }

function Add-Files($Bundle) {
    foreach ($path in $Bundle.Originals.Keys) {
        if ($Bundle.Files.Contains($path)) { continue }
        if (Test-NamedByRke2 $path) { $Bundle.Files[$path] = Read-File $path } else { $Run.Plan[$path] = $Bundle.Originals[$path] }
    }
    $list = foreach ($path in $Bundle.Files.Keys) {
        $original = Get-Original $Bundle $path
        if ($null -eq $original) { $original = '-' }
        "$path|$($Run.Readers[$path])|$original"
    }
    $Run.Plan["$($Run.Dir)/$($Bundle.Name).files"] = if ($list) { ConvertTo-Data ($list -join "`n") } else { $null }
    foreach ($path in $Bundle.Files.Keys) { $Run.Plan[$path] = $Bundle.Files[$path] }
}

# The journal is written before any change, and outlives a run that is killed. Its lines are, newest first:
# "program|path|where the old one goes", "file|path|old content or -|its reader", and "service|name" for each that runs.
function Write-Journal($Restarts) {
    $lines = @(foreach ($path in $Run.Plan.Keys) {
            if (Test-Changed $path) { "file|$path|$(if ([IO.File]::Exists($path)) { Read-File $path } else { '-' })|$($Run.Readers[$path])" }
        })
    [Array]::Reverse($lines)
    foreach ($path in $Run.Programs.Keys) { $lines += "program|$path|$(if ([IO.File]::Exists($path)) { "$($Run.Programs[$path]).old" })" }
    foreach ($restart in $Restarts | Where-Object { $_.WasRunning }) { $lines += @($restart.Name) + $restart.Dependents -replace '^', 'service|' }
    if ($lines) { Write-File $Run.Journal (ConvertTo-Data ($lines -join "`n")) }
}

function Complete-Plan {
    foreach ($path in $Run.Programs.Keys) {
        New-Folder (Get-Folder $path)
        # Windows lets a running program be renamed, but not overwritten.
        if ([IO.File]::Exists($path)) { [IO.File]::Move($path, "$($Run.Programs[$path]).old") }
        # A copy takes the permissions of its folder. A moved file would keep those of ours.
        [IO.File]::Copy($Run.Programs[$path], "$path.latchkey", $true)
        [IO.File]::Move("$path.latchkey", $path)
        Write-Log "installed $path"
    }
    foreach ($path in $Run.Plan.Keys) {
        $data = $Run.Plan[$path]
        if (Test-Changed $path) {
            Write-File $path $data
            if ($null -eq $data) { Write-Log "removed $path" } else { Write-Log "wrote $path" }
        }
        elseif ($null -ne $data) { Protect-Path $path }
    }
}

# What cannot be undone leaves the journal in place, for the next run.
function Undo-Journal {
    foreach ($line in Get-Lines $Run.Journal) {
        $kind, $path, $old, $reader = $line -split '\|'
        if ($kind -eq 'service') { continue }
        try {
            if ([IO.File]::Exists("$path.latchkey")) { [IO.File]::Delete("$path.latchkey") }
            if ($kind -eq 'file') {
                $Run.Plan[$path], $Run.Readers[$path] = $(if ($old -cne '-') { $old }), $reader
                if ($old -ceq '-' -or (Test-Changed $path)) { Write-File $path $Run.Plan[$path] }
            }
            elseif (!$old -or [IO.File]::Exists($old)) {
                New-Folder $Run.Work
                if ([IO.File]::Exists($path)) { [IO.File]::Move($path, "$($Run.Work)/$([guid]::NewGuid())") }
                if ($old) { [IO.File]::Move($old, $path) }
            }
        }
        catch {
            $Run.Damaged = $Run.Unrestored = $true
            Write-Log "cannot restore ${path}: $(Get-Cause $_)"
        }
    }
    Sync-Proxy
}
