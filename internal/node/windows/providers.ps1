# The kubelet's credential providers: see ../records_provider.go.

function Test-Meant($Bundle) {
    !@(Get-Records $Bundle 'only-where' | Where-Object { !(ConvertFrom-Data (Read-File (Get-Path $_.Fields[0]))).Contains($_.Fields[1]) })
}

function Read-Kept($Name) {
    $data = Read-File "$($Run.Dir)/$Name"
    if ($data) { Read-Bundle $Name $data }
}

function Get-Field($Bundles, $Kind, $Index) { foreach ($r in Get-Records $Bundles $Kind) { return $r.Fields[$Index] } }

function Get-Line($Record) { (@($Record.Kind) + @($Record.Data -replace '^$', '-')) -join ' ' }

# Gives the registry bundle the records that may take effect, and sets $Run.All to every bundle that the node will hold.
function Select-InEffect($Bundles) {
    $given = @($Bundles | Where-Object { $_.Name -eq 'registry' })[0]
    $before = Read-Kept 'registry.applied'
    $Run.All = @($Bundles) + @(foreach ($file in [IO.Directory]::GetFiles($Run.Dir, '*.bundle')) {
            $name = [IO.Path]::GetFileNameWithoutExtension($file)
            if ($name -ne 'registry' -and !@($Bundles | Where-Object { $_.Name -eq $name })) { Read-Kept "$name.bundle" }
        })
    if (!$given) { $Run.All += @($before | Where-Object { $_ }); return }
    if (!$before -and !(Get-Records $given 'held')) { return }
    if (!$before -and $Live) { $before = Read-Kept 'registry.bundle' }

    $changed = (Get-Field $given 'mirror-provider' 3) -cne (Get-Field $before 'mirror-provider' 3)
    if (!(Get-Records $Run.All 'program') -or ($changed -and $Live -and !$RestartContainerd)) {
        Write-Log 'the mirrors and the sandbox image that a credential provider serves stay as they are, until Latchkey may restart a kubelet that has the provider'
        $Run.Pending = [bool]$Live
        $starts = @("$(Get-Field $given 'held' 0)$(Get-Field $before 'held' 0)" -split '\n' -ne '')
        $isHeld = { $line = Get-Line $_; [bool]@($starts | Where-Object { $line.StartsWith($_, 'Ordinal') }) }
        $given.Records = @($given.Records | Where-Object { !(& $isHeld) }) + @($before | Where-Object { $_ } | ForEach-Object { $_.Records } | Where-Object $isHeld)
    }
    $Run.Plan["$($Run.Dir)/registry.applied"] = ConvertTo-Data "latchkey-bundle 1 registry`n$(-join @($given.Records | ForEach-Object { "$(Get-Line $_)`n" }))end`n"
}

# Stopping containerd stops the kubelet, and the files change in between.
function Set-KubeletReader($Path) {
    if ($Live) { $Run.Readers[$Path] = if (Get-ServiceInfo 'rke2') { 'rke2' } else { 'containerd' } }
}

function Add-Entries($Path, $Entries) {
    $text = (ConvertFrom-Data (Get-Planned $Path)) -creplace '(?m)^.*"name":"[^"]*by-latchkey.*\n'
    if ($null -eq (Get-Planned $Path)) { $text = "apiVersion: kubelet.config.k8s.io/v1`nkind: CredentialProviderConfig`nproviders:`n" }
    $flow = [regex]::Match($text, '(?m)^[^#\n]*providers["'']? *:\s*\[([ \t\r]*\n)?')
    $block = [regex]::Match("$text`n", '(?m)^[ \t]*["'']?providers["'']? *:[ \t\r]*(#.*)?\n(?=(?:[ \t\r]*(?:#.*)?\n)*( *-)?)')
    if ($flow.Success) {
        $lines = -join @($Entries | ForEach-Object { "    $_,`n" })
        if (!$flow.Groups[1].Success) { $lines = "`n$lines    " }
        $text = $text.Insert($flow.Index + $flow.Length, $lines)
    }
    elseif ($block.Success) {
        $dash = if ($block.Groups[2].Success) { $block.Groups[2].Value } else { '  -' }
        $text = ($text.TrimEnd() + "`n").Insert($block.Index + $block.Length, -join @($Entries | ForEach-Object { "$dash $_`n" }))
    }
    else { throw "$Path has no list of providers that Latchkey can add to. Write it as a CredentialProviderConfig" }
    $Run.Plan[$Path] = ConvertTo-Data $text
}

function Add-Providers {
    $records, $note = (@(Get-Records $Run.All 'provider') + @(Get-Records $Run.All 'mirror-provider')), "$($Run.Dir)/providers.applied"
    $config = if ($records) { $records[0].Fields[0] } else { ConvertFrom-Data (Read-File $note) }
    if (!$config) { return }
    $Run.Plan[$note] = if ($records) { ConvertTo-Data $config } else { $null }
    foreach ($r in $records) {
        $source, $copy = (Get-Path $records[0].Fields[2]), "$(Get-Folder (Get-Path $records[0].Fields[1]))/$($r.Fields[1] -replace '.*/')"
        if ($copy -eq $source) { continue }
        if ($Run.Programs.Contains($source)) { $source = $Run.Programs[$source] }
        if ((Get-HashOfFile $source) -eq (Get-HashOfFile $copy)) { continue }
        New-Folder $Run.Work
        $Run.Programs[$copy] = "$($Run.Work)/$([guid]::NewGuid())"
        [IO.File]::Copy($source, $Run.Programs[$copy])
    }
    $config = Get-Path $config
    if ([IO.Directory]::Exists($config)) { $config += '/00-latchkey.yaml' }
    Set-KubeletReader $config
    Add-Entries $config @($records | ForEach-Object { $_.Fields[3] })
}

# Returns CRI's AuthConfig from the credential provider, or nothing. Like the kubelet, it goes on if that fails.
function Get-ProviderLogin($Image) {
    $program = Get-Field $Run.All 'program' 0
    foreach ($r in Get-Records $Run.All 'sandbox-pull', 'provider-login') {
        if (!$program -or $r.Fields[0] -cne $Image -and !$Image.StartsWith("$($r.Fields[0])/")) { continue }
        $request = '{"apiVersion":"credentialprovider.kubelet.k8s.io/v1","kind":"CredentialProviderRequest","image":"' + $Image + '"}'
        $answer = Invoke-Program (Get-Path $program) (@((Get-Path $r.Fields[1]), $r.Fields[2]) -ne '') $request
        if ($answer.Out -cmatch '"username":"([^"]+)","password":"([^"]+)"') { return (New-TextField 1 $Matches[1]) + (New-TextField 2 $Matches[2]) }
        return Write-Log "the credential provider gave no login for $Image"
    }
}

function Invoke-SandboxPull {
    foreach ($r in Get-Records $Run.All 'sandbox-pull') {
        $image, $ctr = $r.Fields[0], "$(Get-Folder $Run.Containerd.Program)/ctr.exe"
        Invoke-Retried "pulling the sandbox image $image with the node's identity" { Invoke-Pull $image }
        # containerd pins by itself only the sandbox image that it was started with.
        if (![IO.File]::Exists($ctr)) { continue }
        $address = @($Run.Containerd.Address, $Run.Address | Where-Object { $_ } | Select-Object -First 1 | ForEach-Object { '--address', $_ })
        if ((Invoke-Program $ctr ($address + @('-n', 'k8s.io', 'images', 'label', $image, 'io.cri-containerd.pinned=pinned'))).Failed) { throw "the sandbox image $image could not be pinned" }
    }
}
