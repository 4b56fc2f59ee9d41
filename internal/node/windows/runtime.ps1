# What windowsRuntime asks for: containerd itself, the host's settings, and images.

# Returns the containerd.exe that will run once the plan is complete.
function Get-NextContainerd {
    $path = $Run.Containerd.Program
    if ($Run.Programs.Contains($path)) { $Run.Programs[$path] } else { $path }
}

function Add-Containerd($Record) {
    $url, $sha256, $proxy = $Record.Fields
    $program, $receipt = $Run.Containerd.Program, "$($Run.Dir)/containerd.installed"
    $Run.Managed = $true
    # The receipt names the program too, so that one which was replaced since is noticed.
    if ((ConvertFrom-Data (Read-File $receipt)) -eq "$sha256 $(Get-HashOfFile $program)") { return }
    foreach ($file in [IO.Directory]::GetFiles((Expand-Containerd (Get-Download $url $sha256 $proxy)), '*.exe')) {
        $path = "$(Get-Folder $program)/$([IO.Path]::GetFileName($file))"
        if ((Get-HashOfFile $file) -ne (Get-HashOfFile $path)) { $Run.Programs[$path], $Run.Replacing = $file, $true }
    }
    if ($Run.Replacing -and $Live -and !$RestartContainerd) { throw 'containerd cannot be replaced without a restart, which was not allowed' }
    $Run.Plan[$receipt] = ConvertTo-Data "$sha256 $(Get-HashOfFile (Get-NextContainerd))"
}

function Add-ImageList($Bundle) {
    $records = @(Get-Records $Bundle 'list-image' | Where-Object { Test-Build $_.Fields[1] })
    if ($records) { $Bundle.Files[(Get-Path $records[0].Fields[2])] = ConvertTo-Data (-join ($records | ForEach-Object { $_.Fields[0] + "`n" })) }
}

# RKE2 closes its data folder, which will hold the node's keys, only if it creates that folder itself.
function New-Rke2Folder {
    $folder = Get-Path 'C:/var/lib/rancher/rke2'
    if ([IO.Directory]::Exists($folder) -or !(@($Run.Plan.Keys) -match '/var/lib/rancher/rke2/')) { return }
    New-Folder $folder
    Protect-Path $folder
}

function Set-RegistryValue($Key, $Name, $Type, $Value) {
    $null = New-ItemProperty -LiteralPath $Key -Name $Name -PropertyType $Type -Value $Value -Force
    Write-Log "set $Name in $Key"
}

function Add-ToMachinePath($Folder) {
    $key = 'HKLM:\SYSTEM\CurrentControlSet\Control\Session Manager\Environment'
    # Reading it any other way would expand %SystemRoot% and the like for good.
    $path = (Get-Item -LiteralPath $key).GetValue('Path', '', 'DoNotExpandEnvironmentNames')
    if (@([Environment]::ExpandEnvironmentVariables($path) -split ';' -replace '^[\s"]+|[\\\s"]+$') -notcontains $Folder) {
        Set-RegistryValue $key 'Path' 'ExpandString' "$($path.TrimEnd(';'));$Folder"
    }
}

function Enable-SmbNameResolution {
    $key = 'HKLM:\SYSTEM\CurrentControlSet\Services\hns\State'
    $item = Get-Item -LiteralPath $key -ErrorAction SilentlyContinue
    if (!$item) { $null = New-Item -Path $key -Force }
    elseif ($item.GetValue('EnableCompartmentNamespace') -eq 1) { return }
    Set-RegistryValue $key 'EnableCompartmentNamespace' 'DWord' 1
}

function Add-DefenderExclusions($Folder) {
    try {
        foreach ($process in "${Folder}containerd.exe", "${Folder}ctr.exe") {
            if ((Get-MpPreference).ExclusionProcess -contains $process) { continue }
            Add-MpPreference -ExclusionProcess $process
            Write-Log "excluded $process from Defender"
        }
    }
    catch { Write-Log "Defender is absent or switched off, so it gets no exclusions: $(Get-Cause $_)" }
}

function Set-HostSettings($Bundles) {
    $folder = (Get-Folder $Run.Containerd.Program).Replace('/', '\')
    if ($Run.Managed) { Add-ToMachinePath $folder }
    if (Get-Records $Bundles 'smb') { Enable-SmbNameResolution }
    foreach ($r in Get-Records $Bundles 'defender') { Add-DefenderExclusions $(if ($r.Fields[0]) { $r.Fields[0] } else { "$folder\" }) }
}

# Returns CRI's AuthConfig for an entry of config.json.
function ConvertTo-AuthConfig($Entry) {
    $auth = Get-Auth $Entry
    if ($auth) { return New-TextField 3 $auth }
    (New-TextField 1 (ConvertFrom-Quoted (Get-Value $Entry 'username'))) + (New-TextField 2 (ConvertFrom-Quoted (Get-Value $Entry 'password')))
}

function Get-PullTime {
    $left = $PullSeconds - [int]$Run.Pulling.Elapsed.TotalSeconds
    if ($left -le 0) { throw "the pre-pulls have used up their $PullSeconds seconds" }
    $left
}

# Pulls as the kubelet does: with each of its logins that matches and then its provider's, or else with none, which leaves the
# choice to containerd.
function Invoke-Pull($Image) {
    $spec = New-Field 1 (New-TextField 1 $Image)
    if (Invoke-Cri 'ImageService/ImageStatus' $spec 60) { return }
    $requests = @(@(Find-KubeletLogins $Image | ForEach-Object { ConvertTo-AuthConfig $_ }) + @(Get-ProviderLogin $Image) | ForEach-Object { $spec + (New-Field 2 $_) })
    if (!$requests) { $requests = @($spec) }
    foreach ($request in $requests) {
        try { $null = Invoke-Cri 'ImageService/PullImage' $request (Get-PullTime); return Write-Log "pulled $Image" }
        catch { $failure = $_ }
    }
    throw $failure
}

function Invoke-PrePull($Bundles) {
    foreach ($r in Get-Records $Bundles 'pull') {
        $image, $build, $policy = $r.Fields
        if (!(Test-Build $build)) { continue }
        try {
            try { $null = Get-PullTime } catch { throw "$image was not pulled: $(Get-Cause $_)" }
            Invoke-Retried "pulling $image" { Invoke-Pull $image }
        }
        catch {
            if ($policy -eq 'Fail') { throw }
            Write-Log "warning: $(Get-Cause $_)"
        }
    }
}
