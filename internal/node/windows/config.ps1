# Adds the bundles' settings to the node's own containerd config, if containerd then sees those and no other
# change. It does what config.sh does on Linux.

function Get-Mark($Bundle) { if ($Bundle.Name -eq 'registry') { 'latchkey' } else { "latchkey-$($Bundle.Name)" } }

# Keeps the records for the newest release that is no newer than the node's.
function Select-Suited($Records) {
    $suited = @($Records | Where-Object { [version]$_.Fields[0] -le (Get-ContainerdVersion) })
    $suited | Where-Object { $_.Fields[0] -eq $suited[-1].Fields[0] }
}

# Returns the hosts that need no login in the config because containerd sends the one in hosts.toml.
# Before 2.1 it does not send that to a token service. From then on it would send both.
function Get-HeaderHosts($Bundle, $Base) {
    if ((Get-ContainerdVersion) -lt [version]'2.1') { return }
    $names = @(Get-Records $Bundle 'mirror-login' | ForEach-Object { $_.Fields[0] })
    # The node's own sandbox image is pulled with the login in the config.
    $Bundle.DropHeaders = $names -contains ("$(Get-CriSetting $Base 'pinned_images\|sandbox')" -replace '/.*')
    if (!$Bundle.DropHeaders) { $names }
}

function Add-Key($Edit, $Header, $Key, $Value) {
    if (!$Edit.Text.Contains("$Header`n")) { $Edit.Text += "$Header`n" }
    $Edit.Text = $Edit.Text.Replace("$Header`n", "$Header`n$Key = $Value`n")
    # containerd refuses bin_dir beside bin_dirs.
    $Edit.Ours += if ($Key -like 'sandbox*') { '|(sandbox_image|pinned_images\|sandbox)\|' } else { "|((registry|cni)\|)?$($Key -replace 's$')s?\|" }
}

function Add-HostsSettings($Edit, $Bundle, $Version, $Base) {
    $Edit.Ours += '|registry\|(mirrors|configs\|[^|]*\|tls)\|'
    $folders = "$(Get-CriSetting $Base 'registry\|config_path')"
    if (!$folders) {
        $folders = "$(Get-Folder $Run.Containerd.Config)/certs.d"
        Add-Key $Edit "[plugins.""io.containerd.$(if ($Version -eq '2') { 'grpc.v1.cri' } else { 'cri.v1.images' })"".registry]" 'config_path' """$folders"""
    }
    $Bundle.Folders = @($folders.Split([IO.Path]::PathSeparator) | ForEach-Object { Get-Path $_ })
    # The transfer service, which pulls unless the config has a login, takes several folders for one path.
    if (!$Edit.Logins -and $Bundle.Folders.Count -gt 1 -and $Base -like '*|use_local_image_pull|=false') {
        Add-Key $Edit '[plugins."io.containerd.cri.v1.images"]' 'use_local_image_pull' 'true'
    }
}

# Returns the bundle's settings as a config of that version, and an expression for their paths.
function Get-Edit($Bundle, $Version, $Base) {
    $edit = @{ Mark = Get-Mark $Bundle; Text = ''; Ours = '-'; HostFiles = @(Get-Records $Bundle 'containerd-hosts' | ForEach-Object { $_.Fields[0] }) }
    $headerHosts = @(Get-HeaderHosts $Bundle $Base)
    foreach ($r in Select-Suited @(Get-Records $Bundle 'setting' | Where-Object { $_.Fields[1] -eq $Version })) { Add-Key $edit $r.Fields[2] $r.Fields[3] $r.Fields[4] }
    foreach ($r in Get-Records $Bundle 'containerd-key', 'containerd-login' | Where-Object { $_.Fields[0] -eq $Version }) {
        if ($r.Kind -eq 'containerd-key') { Add-Key $edit $r.Fields[1] $r.Fields[2] $r.Fields[3]; continue }
        $name = [regex]::Escape($r.Fields[1])
        $edit.Ours += "|registry\|(configs\|$name\|auth\||auths\|(https?://)?$name[/|])"
        if ($headerHosts -notcontains $r.Fields[1]) { $edit.Text, $edit.Logins = ($edit.Text + $r.Fields[2]), $true }
    }
    if ($edit.HostFiles) { Add-HostsSettings $edit $Bundle $Version $Base }
    # A newer containerd than the image's may ignore the image's name for this setting.
    $binDir = @(Get-Settings ($Run.Texts.Values -join "`n")) -clike 'plugins|io.containerd.cri.v1.runtime|cni|bin_dir|=???*' | Select-Object -Last 1
    if ($binDir -and $edit.Ours -notmatch 'bin_dir' -and (Get-Records $Bundle 'containerd') -and (Get-ContainerdVersion) -ge [version]'2.1') {
        Add-Key $edit "[plugins.'io.containerd.cri.v1.runtime'.cni]" 'bin_dirs' "[$($binDir -replace '^[^=]*=')]"
    }
    $edit.Ours = "^plugins\|io\.containerd\.(grpc\.v1\.cri|cri\.v1\.(images|runtime))\|($($edit.Ours))"
    $edit
}

# Returns the texts with the edit, or throws why containerd does not take it as meant.
function Get-Edited($Edit, $Version, $Base, $Target, $AddVersion) {
    $alone, $texts, $main = @(Get-View @("version = $Version`n$($Edit.Text)")), [ordered]@{}, $Run.Containerd.Config
    if ($Edit.Logins -and !($alone -like '*|registry|configs|*|auth|*')) { throw 'this containerd ignores the logins under registry.configs, as those from 2.7 on do. Use an older one' }
    foreach ($path in $Run.Texts.Keys) {
        try { $texts[$path] = Add-Edits $Run.Texts[$path] $Edit $(if ($path -eq $Target) { $Edit.Text }) ($AddVersion -and $path -eq $main) }
        catch { throw "$path $(Get-Cause $_)" }
    }
    $view = Get-View @($texts.Values)
    if (!$view) { throw "containerd refuses $main with Latchkey's settings, though not without them" }
    $setting = Find-Difference $Base $view $Edit.Ours $alone
    if ($setting) { throw "with Latchkey's settings in $main, containerd would load another $setting than it should. Bring the file and its imports to one version, with ""containerd config migrate""" }
    $texts
}

function Edit-Configs($Bundle) {
    $main = $target = $Run.Containerd.Config
    $statements = @(Split-Toml $Run.Texts[$main])
    $version = "$($statements | Where-Object { $_.Path -ceq 'version|' } | ForEach-Object { $_.Value })"
    if ($version -notmatch '^[234]$' -and ($version -or ($statements | Where-Object { $_.Path -clike 'plugins|?*' }))) { throw "$main is not of config version 2, 3 or 4. Convert it with ""containerd config migrate""" }
    $versions = if ($version -match '3|4') { '3', '2' } else { '2', '3' }
    # In 1.x the last file with a CRI section replaces that section in all the others.
    if ((Get-ContainerdVersion).Major -eq 1) {
        $versions = '2'
        foreach ($path in $Run.Texts.Keys) { if (Split-Toml $Run.Texts[$path] | Where-Object { $_.Path -clike 'plugins|io.containerd.grpc.v1.cri|*' }) { $target = $path } }
    }
    $base = Get-View @($Run.Texts.Values)
    if (!$base) { throw "containerd refuses $main or a file that it imports$($Run.Place), also without Latchkey's settings. See: containerd config dump" }
    # containerd 2 knows both table names, and in one file the old ones hide the new.
    $failures = @(foreach ($each in $versions) {
            try { $edit = Get-Edit $Bundle $each $base; $texts = Get-Edited $edit $each $base $target (!$version); break } catch { $_ }
        })
    if ($failures.Count -eq @($versions).Count) { throw $failures[0] }
    $Run.Texts = $texts
    if ($edit.Logins) { $Run.Plan[$target] = Get-Planned $target }
    if ($Bundle.Name -eq 'registry') { $Run.Plan["$($Run.Dir)/containerd.applied"] = ConvertTo-Data (@(Get-Settings $edit.Text) -join "`n") }
    $Run.Address = @(Get-Strings ($base -cmatch '^(grpc|plugins\|io\.containerd\.server\.v1\.grpc)\|address\|='))[-1]
}

function Add-Configs($Bundles) {
    $main, $applied = $Run.Containerd.Config, "$($Run.Dir)/containerd.applied"
    if (!(ConvertFrom-Data (Read-File $main)).Trim()) {
        foreach ($r in Select-Suited @(Get-Records $Bundles 'new-config')) { $Run.Plan[$main] = $r.Data[1] }
    }
    $now, $Run.Texts = (Read-Configs), [ordered]@{}
    foreach ($path in $now.Keys) {
        $Run.Texts[$path] = $now[$path]
        foreach ($bundle in $Bundles) {
            if ($bundle.Name -eq 'registry') { $Run.Texts[$path] = Remove-Copies $Run.Texts[$path] @(Get-Lines $applied) (@($now.Values) -cmatch ' # latchkey:added'); $Run.Plan[$applied] = $null }
            $Run.Texts[$path] = Undo-Edits $Run.Texts[$path] (Get-Mark $bundle)
        }
    }
    $editing = @($Bundles | Where-Object { Get-Records $_ 'containerd', 'containerd-login', 'containerd-key', 'containerd-hosts' })
    foreach ($bundle in $editing) { Edit-Configs $bundle }
    $changed = @($now.Keys | Where-Object { !$now[$_].Equals($Run.Texts[$_]) })
    foreach ($path in $changed) { $Run.Plan[$path] = if ($Run.Texts[$path]) { ConvertTo-Data $Run.Texts[$path] } else { $null } }

    # A change that containerd would not notice needs no restart.
    $before, $after = if ($changed -and [IO.File]::Exists($main) -and [IO.File]::Exists((Get-NextContainerd))) { @(Get-View @($now.Values)), @(Get-View @($Run.Texts.Values)) }
    if (!$before -or !$after -or (Find-Difference $before $after)) { foreach ($path in $now.Keys) { $Run.Readers[$path] = 'containerd' } }
    $real = if ($editing -and $before -and $now[$main] -match 'imports') { Get-Dump $main }
    if ($real -and (Find-Difference $real $before)) { throw "Latchkey cannot follow the imports of $main. Give them as paths, with * only in a file's name" }
}
