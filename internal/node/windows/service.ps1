# Finds containerd, and switches the node to the plan: stop, change, start, and back again on failure.

function Get-ServiceInfo($Name) { Get-CimInstance -ClassName Win32_Service -Filter "Name='$Name'" }

function Find-Containerd {
    $found = @{ Program = 'C:/Program Files/containerd/containerd.exe'; Config = 'C:/Program Files/containerd/config.toml' }
    $command = "$((Get-ServiceInfo 'containerd').PathName)"
    if ($command -match '^"?([^"]+?[\\/]containerd\.exe)') { $found.Program = $Matches[1] }
    $words = @([regex]::Matches($command, '(?:"[^"]*"|[^\s"])+') | ForEach-Object { $_.Value.Replace('"', '') -split '(?<=^--?\w+)=' })
    for ($i = 1; $i -lt $words.Count; $i++) {
        if ($words[$i - 1] -cmatch '^--?c(onfig)?$') { $found.Config = $words[$i] }
        if ($words[$i - 1] -cmatch '^--?a(ddress)?$') { $found.Address = $words[$i] }
    }
    $found.Program, $found.Config = (Get-Path $found.Program), (Get-Path $found.Config)
    $Run.Containerd = $found
}

function Get-HashOfData($Data) { Get-Hash ([IO.MemoryStream]::new([Convert]::FromBase64String("$Data"))) }

# Reports whether a running service started with other files than the planned ones. NAME.started names its
# process, and what each file that has changed since held at its start. A restart by anyone voids it.
function Test-Stale($Service) {
    $process = Get-CimInstance -ClassName Win32_Process -Filter "ProcessId=$($Service.ProcessId)"
    $instance = "$($Service.ProcessId) $($process.CreationDate.ToFileTimeUtc())"
    $note = "$($Run.Dir)/$($Service.Name).started"
    $lines = @(Get-Lines $note)
    if ($lines[0] -ne $instance) { $lines = @($instance) }
    $loaded = @{}
    foreach ($line in $lines | Select-Object -Skip 1) { $path, $hash = $line -split '\|'; $loaded[$path] = $hash }
    foreach ($path in Get-ChangedFiles $Service.Name | Where-Object { !$loaded.Contains($_) }) {
        $loaded[$path] = Get-HashOfData (Read-File $path)
        $lines += "$path|$($loaded[$path])"
    }
    $stale = [bool]@($loaded.Keys | Where-Object { $loaded[$_] -ne (Get-HashOfData (Get-Planned $_)) })
    if ($stale) { $Run.Plan.Insert(0, $note, (ConvertTo-Data ($lines -join "`n"))) }
    $stale
}

function Get-ChangedFiles($Name) { $Run.Readers.Keys | Where-Object { $Run.Readers[$_] -eq $Name -and (Test-Changed $_) } }

# Returns the services to start, each with the services that run now and will stop with it.
function Get-Restarts {
    foreach ($name in 'containerd', 'rke2') {
        $service = Get-ServiceInfo $name
        $ours = $name -eq 'containerd' -and $Run.Managed
        if ($service.ProcessId) { $needed = (Test-Stale $service) -or ($ours -and $Run.Replacing) }
        # An RKE2 agent that has not started waits for the rest of its settings.
        else { $needed = $ours -or ($service -and $name -eq 'containerd' -and (Get-ChangedFiles $name)) }
        if (!$needed) { continue }
        if ($Live -and !$RestartContainerd) { $Run.Pending = $true; continue }
        $dependents = if ($service) { (Get-Service -Name $name).DependentServices | Where-Object { $_.Status -ne 'Stopped' } }
        @{ Name = $name; Exists = [bool]$service; WasRunning = [bool]$service.ProcessId; Dependents = @($dependents | Where-Object { $_ } | ForEach-Object { $_.Name }) }
    }
}

# This is what "containerd --register-service" does.
function Register-Containerd {
    $null = New-Service -Name 'containerd' -DisplayName 'Containerd' -StartupType Automatic -BinaryPathName """$($Run.Containerd.Program.Replace('/', '\'))"" --run-service"
    $null = sc.exe failure containerd reset= 86400 actions= restart/15000/restart/15000//0
    Write-Log 'registered the containerd service'
    Find-Containerd
}

function Start-Checked($Restart) {
    Write-Log "starting $($Restart.Name)"
    Start-Service -Name $Restart.Name
    # containerd keeps running when its CRI plugin refuses the config, and RKE2's service runs before
    # its agent has done anything. So only an answer from CRI counts.
    $tries = if ($Restart.Name -eq 'rke2') { 100 } else { 40 }
    $null = Invoke-Retried 'asking containerd for its CRI version' { Invoke-Cri 'RuntimeService/Version' '' 10 } $tries -Quietly
}

function Start-Dependents($Restart) {
    foreach ($name in $Restart.Dependents) {
        try { Start-Service -Name $name }
        catch {
            # Before the node has joined, the kubelet has no config to start with.
            if ($Live) { throw }
            Write-Log "warning: $name did not start: $(Get-Cause $_)"
        }
    }
}

# A service that is still starting, as it may be at first boot, refuses to stop.
function Stop-WithDependents($Restart) {
    if (Get-ServiceInfo $Restart.Name) { Invoke-Retried "stopping $($Restart.Name)" { Stop-Service -Name $Restart.Name -Force } }
    if ($Restart.Name -ne 'rke2') { return }
    # RKE2's service stops before its containerd, whose answer would then pass for that of the next.
    Invoke-Retried 'waiting for RKE2 to stop' {
        try { $null = Invoke-Cri 'RuntimeService/Version' '' 10 } catch { return }
        throw 'its containerd still answers'
    } 40 -Quietly
}

# Each step is tried whatever became of the one before, because a node is better off half restored.
function Restore-Node($Restarts) {
    foreach ($restart in $Restarts) {
        try { Stop-WithDependents $restart } catch { Write-Log "warning: $($restart.Name) did not stop: $(Get-Cause $_)" }
        if (!$restart.Exists) { $null = sc.exe delete $restart.Name }
    }
    Undo-Journal
    foreach ($restart in $Restarts | Where-Object { $_.WasRunning }) {
        foreach ($start in { Start-Checked $restart }, { Start-Dependents $restart }) {
            try { & $start }
            catch { $Run.Damaged = $true; Write-Log "the old files do not help: $(Get-Cause $_)" }
        }
    }
}

function Switch-Node {
    $restarts = @(Get-Restarts)
    Write-Journal $restarts
    try {
        foreach ($restart in $restarts) { Stop-WithDependents $restart }
        Complete-Plan
        if ($Run.Managed -and (Get-ServiceInfo 'containerd').StartMode -match 'Manual|Disabled') { Set-Service -Name 'containerd' -StartupType Automatic }
        if ($restarts | Where-Object { !$_.Exists }) { Register-Containerd }
        Sync-Proxy
        foreach ($restart in $restarts) {
            Start-Checked $restart
            Start-Dependents $restart
        }
    }
    catch {
        $cause = Get-Cause $_
        Restore-Node $restarts
        if ($Run.Damaged) { throw "$cause. The node could not be put back as it was: see $($Run.Log)" }
        throw "$cause. The node was put back as it was"
    }
    finally { if (!$Run.Unrestored) { [IO.File]::Delete($Run.Journal) } }
}

# Undoes a run that was killed, or that could not undo itself. A service that it may have started anew is started again.
function Restore-EarlierRun {
    $lines = @(Get-Lines $Run.Journal)
    if ($lines) {
        Write-Log 'putting back what an earlier run left unfinished'
        $names = @($lines -like 'service|*' -replace '.*\|')
        Restore-Node @(foreach ($name in $names -match '^(containerd|rke2)$') { @{ Name = $name; Exists = $true; WasRunning = $true; Dependents = $names -notmatch '^(containerd|rke2)$' } })
        if ($Run.Unrestored) { throw "the node cannot be put back as it was before an earlier run: see $($Run.Log). The old files are in $($Run.Journal)" }
        $Run.Plan.Clear()
    }
    foreach ($path in $Run.Journal, "$($Run.Journal).latchkey") { [IO.File]::Delete($path) }
    # A shim that still runs keeps its old file.
    foreach ($folder in [IO.Directory]::GetDirectories($Run.Dir, 'work-*')) { try { [IO.Directory]::Delete($folder, $true) } catch {} }
}
