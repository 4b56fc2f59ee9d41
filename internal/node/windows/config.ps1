# containerd's config.toml and the files that it imports.

function Get-Mark($Bundle) { if ($Bundle.Name -eq 'registry') { 'latchkey' } else { "latchkey-$($Bundle.Name)" } }

function Get-ContainerdVersion {
    if (!$Run.Version) {
        $program = Get-NextContainerd
        if (![IO.File]::Exists($program)) { throw "containerd is not installed: there is no $program. Use a machine image that has it, or set windowsRuntime.containerd" }
        if ((Invoke-Program $program '--version').Out -notmatch '\sv?(\d+\.\d+)\.') { throw "$program --version does not print a version" }
        $Run.Version = [version]$Matches[1]
    }
    $Run.Version
}

# Keeps the records for the newest release that is no newer than the node's.
function Select-Suited($Records) {
    $suited = @($Records | Where-Object { [version]$_.Fields[0] -le (Get-ContainerdVersion) })
    $suited | Where-Object { $_.Fields[0] -eq $suited[-1].Fields[0] }
}

# Returns the config and its imports, in the order in which containerd loads them.
function Read-Configs($UndoMarks) {
    $paths = @($Run.Containerd.Config)
    for ($i = 0; $i -lt $paths.Count; $i++) {
        $doc = Read-Toml $paths[$i] (ConvertFrom-Data (Get-Planned $paths[$i])) $UndoMarks
        foreach ($m in [regex]::Matches("$(Get-TomlValue $doc 'imports|')", "#.*|$TomlPart") | Where-Object { $_.Value -notmatch '^#' }) {
            $import = (ConvertFrom-Quoted $m.Value).Replace('\', '/')
            if ($import -notmatch '^([a-z]:)?/') { $import = "$(Get-Folder $doc.File)/$import" }
            # .NET Framework refuses a full path with a wildcard, so only a file's name may have one.
            if ((Get-Folder $import) -match '[*?]') { continue }
            $folder = (Get-Path "$(Get-Folder $import)/").TrimEnd('/')
            if (![IO.Directory]::Exists($folder)) { continue }
            $names = [string[]]@([IO.Directory]::GetFiles($folder) -replace '.*[\\/]' -like ($import -replace '.*/'))
            [Array]::Sort($names, [Collections.IComparer][StringComparer]::Ordinal)
            foreach ($name in $names) { if ($paths -notcontains "$folder/$name") { $paths += "$folder/$name" } }
        }
        $doc
    }
}

function Set-ConfigVersion($Doc, $IsImport) {
    $version = Get-TomlValue $Doc 'version|'
    if (!$version -and ($IsImport -or !(Find-Statements $Doc '^plugins\|.'))) {
        $version = '2'
        if (!$IsImport) { Add-Lines $Doc 0 'version = 2' }
    }
    if ('2', '3', '4' -notcontains $version) { throw "$($Doc.File) is not of config version 2, 3 or 4. Convert it with ""containerd config migrate""" }
    $Doc.Version, $plugin = if ($version -eq '2') { '2', 'io.containerd.grpc.v1.cri' } else { '3', 'io.containerd.cri.v1.images' }
    $Doc.RegistryHeader = "[plugins.""$plugin"".registry]"
    $Doc.Registry = Split-Key $Doc.RegistryHeader
    $Doc.InRegistry = '^' + [regex]::Escape($Doc.Registry)
}

# Returns the documents whose CRI settings count. The first is the one to add to.
function Select-Effective($Docs) {
    foreach ($doc in $Docs) { Set-ConfigVersion $doc ($doc -ne $Docs[0]) }
    if ((Get-ContainerdVersion).Major -gt 1) { return $Docs }
    # In 1.x the last file that mentions CRI replaces the whole section.
    @($Docs[0]) + @($Docs | Where-Object { Find-Statements $_ '^plugins\|io\.containerd\.grpc\.v1\.cri\|' }) | Select-Object -Last 1
}

function Set-ConfigKey($Doc, $IsFirst, $Header, $Key, $Value) {
    $table = Split-Key $Header
    # containerd refuses the old and the new spelling together.
    if ($Key -eq 'bin_dirs') { Disable-Statements $Doc @(Find-Statements $Doc "^$([regex]::Escape($table))bin_dir\|$") }
    if ($IsFirst -or (Get-TomlValue $Doc "$table$Key|")) { Set-TomlKey $Doc $Header $Key $Value }
}

function Set-Login($Doc, $IsFirst, $Registry, $Table) {
    $name = "(?i:$([regex]::Escape($Registry)))"
    $own = "$($Doc.InRegistry)(configs\|$name\|auth\||auths\|(https?://)?$name[/|])"
    $parents = "$($Doc.InRegistry)(configs\|($name\|)?)?$"
    $inline = Find-Statements $Doc $parents | Where-Object { $_.Value -match '^\{\s*\}$' -or ($_.Key -and $_.Path -cmatch "\|$name\|$") }
    Disable-Statements $Doc (@(Find-Statements $Doc $own) + @($inline | Where-Object { $_ }))
    if ($IsFirst) { Add-Lines $Doc $Doc.Statements.Count $Table }
}

# containerd refuses config_path beside its older tables for mirrors and TLS.
function Disable-OldRegistryTables($Doc, $HostFiles) {
    $pattern = "$($Doc.InRegistry)(?:mirrors\|(?<host>[^|]+)\||configs\|(?<host>[^|]+)\|tls\|)"
    foreach ($s in @(Find-Statements $Doc $pattern)) {
        $name = [regex]::Match($s.Path, $pattern).Groups['host'].Value
        $file = ($name -replace ':(\d+)$', '_$1_' -replace '^\*$', '_default' -replace ':') + '/hosts.toml'
        $stock = $name -eq 'docker.io' -and $s.Value -match '^\[\s*["'']https://registry-1\.docker\.io["''],?\s*\]$'
        if ($s.Key -and !$stock -and $HostFiles -notcontains $file) {
            throw "$($Doc.File) has a mirror or TLS setting for $name in the old form, which containerd cannot combine with hosts.toml. Move it to registryAuth.mirrors or registryAuth.certificateAuthorities"
        }
        Disable-Statements $Doc $s
    }
}

function Add-HostFiles($Docs, $Bundle) {
    $records = @(Get-Records $Bundle 'containerd-hosts')
    if (!$records) { return }
    $folder, $holder = '', $Docs[0]
    foreach ($doc in $Docs) {
        Disable-OldRegistryTables $doc @($records | ForEach-Object { $_.Fields[0] })
        $value = Get-TomlValue $doc "$($doc.Registry)config_path|"
        if ($value) { $folder, $holder = ((ConvertFrom-Quoted $value) -split ';')[0], $doc }
    }
    if (!$folder) {
        $folder = "$(Get-Folder $Run.Containerd.Config)/certs.d"
        Set-TomlKey $holder $holder.RegistryHeader 'config_path' """$folder"""
    }
    foreach ($r in $records) { $Bundle.Files[(Get-Path "$folder/$($r.Fields[0])")] = $r.Data[1] }
}

function Edit-Config($Docs, $Bundle) {
    foreach ($doc in $Docs) { $doc.Mark = Get-Mark $Bundle }
    $effective = @(Select-Effective $Docs)
    foreach ($doc in $effective) {
        $first = $doc -eq $effective[0]
        foreach ($r in Select-Suited @(Get-Records $Bundle 'setting' | Where-Object { $_.Fields[1] -eq $doc.Version })) {
            Set-ConfigKey $doc $first $r.Fields[2] $r.Fields[3] $r.Fields[4]
        }
        foreach ($r in Get-Records $Bundle 'containerd-key', 'containerd-login' | Where-Object { $_.Fields[0] -eq $doc.Version }) {
            if ($r.Kind -eq 'containerd-key') { Set-ConfigKey $doc $first $r.Fields[1] $r.Fields[2] $r.Fields[3]; continue }
            Set-Login $doc $first $r.Fields[1] $r.Fields[2]
            if ($first) { $doc.Logins += @($r.Fields[1]) }
        }
    }
    Add-HostFiles $effective $Bundle
}

# containerd's output is never shown: the dump holds passwords, and an error may quote a line.
function Test-Config($Doc) {
    $candidate = "$($Doc.File).latchkey"
    # The candidate lies beside the config, because imports are relative to it.
    # A config saved from 1.7's "config dump" imports itself, which here would bring the old file in.
    $self = [regex]::Escape($Doc.File).Replace('/', '[\\/]+') + '(?=")'
    try {
        New-PrivateFile $candidate (ConvertTo-Data ((ConvertFrom-Data (Get-Planned $Doc.File)) -replace $self, '$0.latchkey'))
        $dump = Invoke-Program (Get-NextContainerd) '--config', $candidate, 'config', 'dump'
    }
    finally { [IO.File]::Delete($candidate) }
    if ($dump.Failed) {
        $place = if ($dump.Err -match '(?:row |\()(\d+)(?: column|,) \d+') { " near line $($Matches[1])" }
        throw "containerd $(Get-ContainerdVersion) refuses $($Doc.File) with Latchkey's settings$place, so nothing was changed. See whether ""containerd config dump"" accepts the file as it is, and write its registry tables with [headers]"
    }
    foreach ($registry in $Doc.Logins) {
        if ($dump.Out -notmatch "\.configs\.[""']?$([regex]::Escape($registry))[""']?\.auth\]") {
            throw "containerd would not use the login for $registry in $($Doc.File), so nothing was changed. Move the CRI settings of the files under its ""imports"" into it"
        }
    }
}

function Add-Configs($Bundles) {
    $main = $Run.Containerd.Config
    if (!(ConvertFrom-Data (Read-File $main)).Trim()) {
        foreach ($r in Select-Suited @(Get-Records $Bundles 'new-config')) { $Run.Plan[$main] = $r.Data[1] }
    }
    $docs = @(Read-Configs @($Bundles | ForEach-Object { Get-Mark $_ }))
    foreach ($bundle in $Bundles) {
        if (Get-Records $bundle 'setting', 'containerd-login', 'containerd-key', 'containerd-hosts') { Edit-Config $docs $bundle }
    }
    foreach ($doc in $docs) {
        $Run.Readers[$doc.File] = 'containerd'
        $text = Join-Toml $doc
        if ($doc.Logins -or !$text.Equals($doc.Before)) { $Run.Plan[$doc.File] = if ($text) { ConvertTo-Data $text } else { $null } }
        if ((Get-Planned $doc.File) -and ((Test-Changed $doc.File) -or ($doc.File -eq $main -and $Run.Replacing))) { Test-Config $doc }
        foreach ($s in Find-Statements $doc '^(grpc|plugins\|io\.containerd\.server\.v1\.grpc)\|address\|$') { $Run.Address = ConvertFrom-Quoted $s.Value }
    }
}
