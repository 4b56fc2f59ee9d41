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
        if (![IO.File]::Exists($Path)) { return }
        [IO.File]::Delete($Path)
        # An empty folder for a host would hide _default from containerd.
        $folder = Get-Folder $Path
        if ($Path -match '/hosts\.toml$|/_latchkey/' -and ![IO.Directory]::GetFileSystemEntries($folder)) { [IO.Directory]::Delete($folder) }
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

# Add-Files plans a bundle's whole files. NAME.files lists them, each with the service that reads it and
# what was there before. Removals come before that list and additions after it, so a crash orphans nothing.
function Add-Files($Bundle) {
    $listPath = "$($Run.Dir)/$($Bundle.Name).files"
    $before = @{}
    foreach ($line in Get-Lines $listPath) {
        $path, $service, $original = $line -split '\|'
        $before[$path] = if ($original -cne '-') { $original } else { $null }
        if ($service) { $Run.Readers[$path] = $service }
        if ($Bundle.Files.Contains($path)) { continue }
        if (Test-NamedByRke2 $path) { $Bundle.Files[$path] = Read-File $path } else { $Run.Plan[$path] = $before[$path] }
    }
    $list = foreach ($path in $Bundle.Files.Keys) {
        $original = if ($before.Contains($path)) { $before[$path] } else { Read-File $path }
        if ($null -eq $original) { $original = '-' }
        "$path|$($Run.Readers[$path])|$original"
    }
    $Run.Plan[$listPath] = if ($list) { ConvertTo-Data ($list -join "`n") } else { $null }
    foreach ($path in $Bundle.Files.Keys) { $Run.Plan[$path] = $Bundle.Files[$path] }
}

function Complete-Plan {
    foreach ($path in $Run.Programs.Keys) {
        $step = @{ Path = $path; Aside = "$($Run.Work)/old-$($Run.Journal.Count)" }
        New-Folder (Get-Folder $path)
        # Windows lets a running program be renamed, but not overwritten.
        if ([IO.File]::Exists($path)) { [IO.File]::Move($path, $step.Aside) }
        $Run.Journal.Insert(0, $step)
        # A copy takes the permissions of its folder. A moved file would keep those of ours.
        [IO.File]::Copy($Run.Programs[$path], "$path.latchkey", $true)
        [IO.File]::Move("$path.latchkey", $path)
        Write-Log "installed $path"
    }
    foreach ($path in $Run.Plan.Keys) {
        $data = $Run.Plan[$path]
        if (Test-Changed $path) {
            $old = Read-File $path
            Write-File $path $data
            $Run.Journal.Insert(0, @{ Path = $path; Data = $old })
            if ($null -eq $data) { Write-Log "removed $path" } else { Write-Log "wrote $path" }
        }
        elseif ($null -ne $data) { Protect-Path $path }
    }
}

function Undo-Plan {
    foreach ($step in $Run.Journal) {
        try {
            if ($step.Aside) {
                if ([IO.File]::Exists($step.Path)) { [IO.File]::Move($step.Path, "$($step.Aside).failed") }
                if ([IO.File]::Exists($step.Aside)) { [IO.File]::Move($step.Aside, $step.Path) }
            }
            else { Write-File $step.Path $step.Data }
        }
        catch {
            $Run.Damaged = $true
            Write-Log "cannot restore $($step.Path): $(Get-Cause $_)"
        }
    }
}
